function(oarlock_c_test name source)
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE oarlock::oarlock)
  target_compile_options(test_${name} PRIVATE -pedantic)
  set_target_properties(test_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF
                                                RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

oarlock_c_test(c_api c_api_test.c)
target_compile_definitions(test_c_api PRIVATE VERSION_2_FILE="${PROJECT_SOURCE_DIR}/tests/io/version2.safetensors")

if(BUILD_SHARED_LIBS)
  add_test(NAME soname COMMAND ${CMAKE_READELF} --dynamic $<TARGET_FILE:test_c_api>)
  set_tests_properties(soname PROPERTIES PASS_REGULAR_EXPRESSION "NEEDED[^\n]*\\[liboarlock\\.so\\.0\\.3\\]")
endif()

oarlock_c_test(c_operations operations_test.c)
target_link_libraries(test_c_operations PRIVATE m)
if(BUILD_SHARED_LIBS AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME rust COMMAND sh -c "rustc -L $1 -C link-arg=-Wl,-rpath,$1 $0 && ./layer"
                                   ${CMAKE_CURRENT_SOURCE_DIR}/layer.rs $<TARGET_FILE_DIR:oarlock>)
  set_tests_properties(rust PROPERTIES LABELS full
                       PASS_REGULAR_EXPRESSION "64.0, 0.0, 0.0, 16.0. .32.0, 8.0, 32.0, 8.0. .8.0, 4.0")
endif()
