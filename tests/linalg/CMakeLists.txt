add_library(mock_lapack MODULE mock_lapack.c)
set_target_properties(mock_lapack PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(test_dense STATIC dense.cpp)
target_link_libraries(test_dense PUBLIC test_support)
target_compile_options(test_dense PRIVATE -O2)

oarlock_test(linalg accuracy_test.cpp batch_test.cpp failure_test.cpp)
target_link_libraries(test_linalg PRIVATE test_dense)
target_compile_definitions(test_linalg PRIVATE MOCK_LAPACK="$<TARGET_FILE:mock_lapack>")
add_dependencies(test_linalg mock_lapack)

# The same tests again on another LAPACK, less those that use none.
function(test_linalg_on name lapack label)
  add_test(NAME linalg_${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/run_to_the_end.sh $<TARGET_FILE:test_linalg>
                                       --gtest_brief=1 --gtest_filter=-*lanes*:*blocks*:Lanes*:Blocks*)
  set_tests_properties(linalg_${name} PROPERTIES ENVIRONMENT OARLOCK_LAPACK=${lapack} LABELS "${label}" TIMEOUT 900)
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  test_linalg_on(reference reference "")
  test_linalg_on(ilp64 /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/lapack64/liblapack64.so.3 full)
  test_linalg_on(recent_openblas ${OARLOCK_PEERS}/lib/libopenblas.so.0 full)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    test_linalg_on(mkl ${OARLOCK_PEERS}/lib/libmkl_rt.so full)
  endif()
endif()
