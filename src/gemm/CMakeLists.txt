oarlock_sources(blocked.cpp encode.cpp grouped.cpp integer.cpp linear.cpp matmul.cpp matrix_copy.cpp
                mkl_packing.cpp native.cpp pack.cpp packed_rows.cpp packed_weight.cpp plan.cpp quantized.cpp
                ragged.cpp right_operand.cpp route.cpp vendor_products.cpp)
oarlock_sources(cuda/product_plan.cpp cuda/products.cpp cuda/weights.cpp)
