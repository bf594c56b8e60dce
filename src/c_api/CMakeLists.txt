oarlock_sources(c_api.cpp)
