oarlock_test(core dtype_test.cpp memory_test.cpp overlap_test.cpp system_test.cpp view_test.cpp)
