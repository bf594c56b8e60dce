oarlock_sources(copy.cpp elementwise.cpp reductions.cpp tensor.cpp walk.cpp)
