find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

# The library with its internals in reach.
add_library(oarlock_for_tests STATIC ${oarlock_object_files})
target_link_libraries(oarlock_for_tests PUBLIC oarlock_internal)

add_library(test_support STATIC support/buffers.cpp support/reference.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC oarlock_for_tests GTest::gtest_main rapidcheck)
target_compile_options(test_support PRIVATE -O2)

# oarlock_test(NAME SOURCES...) builds test_NAME. Tests are not optimised, which halves the time to build them.
function(oarlock_test name)
  add_executable(test_${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE test_support)
  target_compile_options(test_${name} PRIVATE -O0)
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/run_to_the_end.sh ${CMAKE_CROSSCOMPILING_EMULATOR}
                                $<TARGET_FILE:test_${name}> --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT RC_PARAMS=seed=1 TIMEOUT 1800)
endfunction()

# oarlock_pytest(NAME PATH) runs Python tests, which find the build in OARLOCK_BUILD_DIR. Give the label "full"
# to any test that only `./dev test --full` should run.
function(oarlock_pytest name path)
  add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${path} ${ARGN}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 3600 LABELS python
                       ENVIRONMENT "OARLOCK_BUILD_DIR=${PROJECT_BINARY_DIR};OARLOCK_PEERS=${OARLOCK_PEERS}")
endfunction()

# These mirror src/.
add_subdirectory(core)
add_subdirectory(threads)
add_subdirectory(formats)
add_subdirectory(trace)
add_subdirectory(weights)
add_subdirectory(product)
add_subdirectory(attention)
add_subdirectory(convolution)
add_subdirectory(backends/vendor)
add_subdirectory(backends/cuda)
add_subdirectory(ops/experts)
add_subdirectory(ops/vector)
add_subdirectory(ops/sparse)
add_subdirectory(linalg)
add_subdirectory(io)
add_subdirectory(c_api)

# These test the whole, or a client.
add_subdirectory(install)
if(OARLOCK_BUILD_CLI AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(cli)
endif()
add_subdirectory(machines)
add_subdirectory(properties)
add_subdirectory(load)
add_subdirectory(symbols)
if(OARLOCK_BUILD_DROPIN)
  add_subdirectory(dropin)
endif()
add_subdirectory(manual)
if(OARLOCK_LLAMA_CPP AND OARLOCK_LLAMA_BIN)
  add_subdirectory(ggml)
endif()
if(OARLOCK_BUILD_PYTHON)
  add_subdirectory(python)
  add_subdirectory(torch)
endif()
