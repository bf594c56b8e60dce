oarlock_sources(loader.cpp stream.cpp)
