# The table that the decoders share is built in, as a string.
file(READ known.json known)
file(CONFIGURE OUTPUT known.inc CONTENT "R\"json(@known@)json\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS known.json)

add_executable(decoder hash.cpp main.cpp)
target_include_directories(decoder PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(decoder PRIVATE oarlock::oarlock oarlock_cli11 oarlock_json oarlock_xxhash)
# The work is the library's, and CLI11 is slow to build optimised.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
