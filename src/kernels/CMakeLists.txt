oarlock_kernel_sources(lane_kernels.cpp)
oarlock_kernel_sources(copy.cpp rows.cpp vector.cpp)
oarlock_kernel_sources(product/tiles.cpp product/activate.cpp product/narrow.cpp product/narrow_dots.cpp
                       product/plain.cpp)
# A polynomial is one long chain, so GCC must interleave unrolled vectors, as clang does unasked.
set_source_files_properties(vector.cpp DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES
                            COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
