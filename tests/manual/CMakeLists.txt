file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(OUTPUT examples.cpp DEPENDS extract.py ${pages}
                   COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/extract.py examples.cpp ${pages})
oarlock_test(manual examples.cpp)
# An example ends with its results in variables.
target_compile_options(test_manual PRIVATE -Wno-unused-variable -Wno-unused-but-set-variable)
add_dependencies(test_manual simulated_device)
set_property(TEST manual APPEND PROPERTY ENVIRONMENT OARLOCK_CUDA_PLUGIN=$<TARGET_FILE:simulated_device>)
