oarlock_sources(loader.cpp memory.cpp product_plan.cpp products.cpp sparse.cpp stream.cpp vectors.cpp weights.cpp)
