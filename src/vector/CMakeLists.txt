oarlock_sources(copy.cpp elementwise.cpp reductions.cpp walk.cpp)
