oarlock_test(vector accuracy_test.cpp copy_test.cpp vector_test.cpp)
