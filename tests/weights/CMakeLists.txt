oarlock_test(weights packing_test.cpp)
