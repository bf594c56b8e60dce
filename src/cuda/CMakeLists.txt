oarlock_sources(../backends/cuda/loader.cpp ../backends/cuda/stream.cpp)
