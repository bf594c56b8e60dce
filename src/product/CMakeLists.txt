oarlock_sources(blocks.cpp method.cpp partition.cpp plan.cpp
                blocked.cpp driver.cpp integer_range.cpp output.cpp plain_loops.cpp rows.cpp scheduler.cpp)
