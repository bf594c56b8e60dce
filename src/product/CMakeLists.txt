oarlock_sources(blocks.cpp method.cpp partition.cpp plan.cpp
                blocked.cpp driver.cpp integer.cpp integer_range.cpp left_operand.cpp list.cpp plain_loops.cpp
                right_operand.cpp together.cpp)
