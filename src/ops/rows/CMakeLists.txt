oarlock_sources(along_axis.cpp norms.cpp top_k.cpp rope.cpp)
