oarlock_kernel_sources(complex_lane_kernels.cpp factor_kernels.cpp lane_kernels.cpp)
oarlock_kernel_sources(copy.cpp product/activate.cpp product/gating.cpp rows.cpp rows/along_rows.cpp)
oarlock_kernel_sources(attention/products.cpp attention/rounding.cpp attention/staging.cpp)
oarlock_kernel_sources(convolution/channels.cpp convolution/patches.cpp)
oarlock_kernel_sources(quantized/plain_instructions.cpp quantized/byte_dots.cpp)
foreach(source hash.cpp quantized/fused_instructions.cpp product/tiles.cpp product/small.cpp product/narrow.cpp
               formats/encoding.cpp product/plain.cpp vector.cpp attention/weighing.cpp
               convolution/sliding.cpp convolution/integer_patches.cpp)
  oarlock_kernel_sources(${source})
endforeach()
# A polynomial is one long chain, so GCC must interleave unrolled vectors, as clang does unasked.
set_source_files_properties(vector.cpp attention/weighing.cpp DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES
                            COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
