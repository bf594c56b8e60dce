oarlock_kernel_sources(lane_kernels.cpp)
oarlock_kernel_sources(copy.cpp rows.cpp vector.cpp)
