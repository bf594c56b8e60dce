oarlock_sources(context.cpp convert.cpp cpu.cpp dtype.cpp environment.cpp memory.cpp overlap.cpp shapes.cpp
                system.cpp tensor.cpp text.cpp view.cpp)
