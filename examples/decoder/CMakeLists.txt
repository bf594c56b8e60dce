add_executable(decoder hash.cpp main.cpp)
target_link_libraries(decoder PRIVATE oarlock::oarlock oarlock_cli11 oarlock_json oarlock_xxhash)
# The work is the library's, and CLI11 is slow to build optimised.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
