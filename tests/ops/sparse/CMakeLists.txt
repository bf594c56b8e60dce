oarlock_test(sparse sparse_test.cpp)
