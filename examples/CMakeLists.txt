# Each example checks its own result, and runs as a test.
function(oarlock_example name)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE oarlock::oarlock ${ARGN})
  set_target_properties(example_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples/bin)
  add_test(NAME example_${name} COMMAND example_${name})
endfunction()

oarlock_example(embedding_table)
