oarlock_sources(attention.cpp convolution.cpp core.cpp layers.cpp linalg.cpp machine.cpp models.cpp products.cpp
                rows.cpp sparse.cpp vectors.cpp weights.cpp)
