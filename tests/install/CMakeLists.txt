# A host without exceptions, or without RTTI, can include every public header.
add_executable(test_no_exceptions no_exceptions.cpp)
target_link_libraries(test_no_exceptions PRIVATE oarlock::oarlock)
target_compile_options(test_no_exceptions PRIVATE -O0 -fno-exceptions -fno-rtti -pedantic)
set_target_properties(test_no_exceptions PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_test(NAME no_exceptions COMMAND test_no_exceptions)

if(NOT CMAKE_CROSSCOMPILING)
  oarlock_pytest(install test_cmake.py)
  oarlock_pytest(install_pip test_pip.py test_wheel.py)
  set_tests_properties(install install_pip PROPERTIES LABELS full)
endif()
