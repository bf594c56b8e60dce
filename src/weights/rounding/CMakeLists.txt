oarlock_sources(calibration.cpp grid.cpp quantize.cpp)
