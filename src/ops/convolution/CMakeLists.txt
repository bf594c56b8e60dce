oarlock_sources(convolution.cpp geometry.cpp pooling.cpp weights.cpp)
