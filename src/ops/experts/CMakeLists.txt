oarlock_sources(experts.cpp routing.cpp stack.cpp)
