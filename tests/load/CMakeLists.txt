oarlock_test(load jobs.cpp soak_test.cpp growth_test.cpp allocations.cpp huge_test.cpp no_memory_test.cpp)
set_property(TEST load APPEND PROPERTY ENVIRONMENT GTEST_FILTER=Soak.*:NoMemory.*)

foreach(suite Growth Huge Soak)
  string(TOLOWER ${suite} name)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/run_to_the_end.sh $<TARGET_FILE:test_load>
                                --gtest_filter=${suite}.*)
  set_tests_properties(${name} PROPERTIES LABELS full RUN_SERIAL ON TIMEOUT 1800 ENVIRONMENT OARLOCK_SOAK_SECONDS=600)
endforeach()
