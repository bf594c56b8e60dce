oarlock_test(threads parallel_test.cpp)
