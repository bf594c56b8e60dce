oarlock_sources(blocks.cpp method.cpp partition.cpp plan.cpp
                blocked.cpp driver.cpp integer.cpp left_operand.cpp list.cpp right_operand.cpp together.cpp)
