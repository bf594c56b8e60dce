oarlock_test(formats formats_test.cpp)
