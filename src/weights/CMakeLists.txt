oarlock_sources(encode.cpp matrix.cpp packed_weight.cpp quantized.cpp rows.cpp)
add_subdirectory(rounding)
