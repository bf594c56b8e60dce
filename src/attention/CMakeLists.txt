oarlock_sources(attend.cpp key_blocks.cpp key_value_cache.cpp query_band.cpp)
