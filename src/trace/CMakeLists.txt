oarlock_sources(trace.cpp)
