oarlock_sources(along_axis.cpp norms.cpp rope.cpp top_k.cpp)
