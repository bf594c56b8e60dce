oarlock_sources(interruption.cpp parallel.cpp pool.cpp)
