oarlock_sources(attend.cpp key_blocks.cpp query_band.cpp)
