oarlock_sources(file.cpp gguf/in_memory.cpp model_memory.cpp pack_model.cpp replacement.cpp save.cpp writer.cpp)

# What parses a file is compiled apart from the rest, so that the fuzzer can link its own build in its place.
set(reader folder.cpp load.cpp model.cpp model_state.cpp origin.cpp stacks.cpp
           gguf/header.cpp gguf/metadata.cpp gguf/types.cpp
           safetensors/header.cpp safetensors/importers.cpp safetensors/json.cpp
           safetensors/quantization_config.cpp safetensors/schemes.cpp)
oarlock_sources(${reader})
set_property(GLOBAL PROPERTY OARLOCK_READER_SOURCES ${reader})
