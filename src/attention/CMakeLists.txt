oarlock_sources(append.cpp attend.cpp block_walk.cpp checks.cpp key_blocks.cpp key_value_cache.cpp pages.cpp
                query_band.cpp)
