add_executable(test_c_api c_api_test.c)
target_link_libraries(test_c_api PRIVATE oarlock::oarlock)
target_compile_options(test_c_api PRIVATE -pedantic)
set_target_properties(test_c_api PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF
                                            RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_test(NAME c_api COMMAND test_c_api)
