oarlock_sources(layouts.cpp)
