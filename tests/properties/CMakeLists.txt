oarlock_test(layouts layouts_test.cpp)
