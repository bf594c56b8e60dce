oarlock_sources(blocked.cpp ../weights/encode.cpp ../ops/grouped.cpp ../product/integer.cpp ../ops/linear.cpp ../ops/matmul.cpp ../weights/matrix.cpp
                ../backends/vendor/mkl_packing.cpp native.cpp ../ops/pack.cpp ../ops/packed_rows.cpp ../weights/packed_weight.cpp plan.cpp ../weights/quantized.cpp
                ../ops/ragged.cpp ../product/right_operand.cpp ../ops/route.cpp ../backends/vendor/products.cpp)
oarlock_sources(../backends/cuda/product_plan.cpp ../backends/cuda/products.cpp ../backends/cuda/weights.cpp)
