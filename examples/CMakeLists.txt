# Each example checks its own result, and runs as a test.
function(oarlock_example name)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE oarlock::oarlock ${ARGN})
  set_target_properties(example_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples/bin)
  add_test(NAME example_${name} COMMAND example_${name})
endfunction()

oarlock_example(embedding_table)

add_executable(example_packed_layer packed_layer.c)
target_link_libraries(example_packed_layer PRIVATE oarlock::oarlock)
set_target_properties(example_packed_layer PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF
                                                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples/bin)
add_test(NAME example_packed_layer
         COMMAND example_packed_layer ${PROJECT_SOURCE_DIR}/tests/io/version1.safetensors int4 bias)
set_tests_properties(example_packed_layer PROPERTIES PASS_REGULAR_EXPRESSION "^0 27 0 6.75 28.5 22 6.75 3.75 ")
oarlock_example(dense_layer)
oarlock_example(ragged_attention)
oarlock_example(recurrent_layer)

find_package(OpenMP QUIET COMPONENTS CXX)
find_package(TBB QUIET)
if(OpenMP_FOUND AND TBB_FOUND)
  oarlock_example(host_threads OpenMP::OpenMP_CXX TBB::tbb)
endif()
