oarlock_sources(files.cpp header.cpp load.cpp model.cpp pack_model.cpp save.cpp writer.cpp)
