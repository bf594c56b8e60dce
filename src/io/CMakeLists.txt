oarlock_sources(files.cpp mappings.cpp pack_model.cpp save.cpp writer.cpp)

# What parses a file is compiled apart from the rest, so that the fuzzer can link its own build in its place.
set(reader load.cpp model.cpp gguf/header.cpp gguf/metadata.cpp gguf/types.cpp
           safetensors/header.cpp safetensors/importers.cpp safetensors/schemes.cpp)
oarlock_sources(${reader})
set_property(GLOBAL PROPERTY OARLOCK_READER_SOURCES ${reader})
