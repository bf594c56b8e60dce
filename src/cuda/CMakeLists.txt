oarlock_sources(decompositions.cpp loader.cpp memory.cpp product_plan.cpp products.cpp solver.cpp sparse.cpp
                stream.cpp vectors.cpp weights.cpp)
