oarlock_test(gemm batch_test.cpp gemm_test.cpp linear_test.cpp)
oarlock_test(guest guest_test.cpp)
oarlock_test(narrow integer_test.cpp narrow_test.cpp)
