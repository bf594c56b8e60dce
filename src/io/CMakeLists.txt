oarlock_sources(files.cpp safetensors/header.cpp load.cpp model.cpp pack_model.cpp save.cpp writer.cpp)
