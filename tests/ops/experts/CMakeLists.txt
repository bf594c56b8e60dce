oarlock_test(experts experts_test.cpp)
target_link_libraries(test_experts PRIVATE oarlock_xxhash)
