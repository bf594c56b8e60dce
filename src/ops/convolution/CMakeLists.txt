oarlock_sources(convolution.cpp geometry.cpp pack.cpp pooling.cpp)
