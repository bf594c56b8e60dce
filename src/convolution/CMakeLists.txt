oarlock_sources(by_channel.cpp by_patch.cpp convolve.cpp method.cpp plan.cpp regions.cpp runs.cpp transposed.cpp
                unit.cpp window.cpp)
