oarlock_sources(blocked.cpp encode.cpp grouped.cpp linear.cpp matmul.cpp matrix_copy.cpp native.cpp pack.cpp packed_rows.cpp packed_weight.cpp plan.cpp quantized.cpp ragged.cpp right_operand.cpp route.cpp)
oarlock_sources(mkl_packing.cpp vendor_products.cpp)
