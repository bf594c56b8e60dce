oarlock_sources(parallel.cpp pool.cpp)
