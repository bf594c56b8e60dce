oarlock_sources(affinity.cpp context.cpp convert.cpp cpu.cpp dtype.cpp environment.cpp memory.cpp memory_order.cpp
                overlap.cpp shapes.cpp system.cpp text.cpp view.cpp x86_features.cpp)
