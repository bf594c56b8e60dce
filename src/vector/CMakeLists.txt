oarlock_sources(copy.cpp elementwise.cpp reductions.cpp tensor.cpp walk.cpp cuda/memory.cpp cuda/vectors.cpp)
