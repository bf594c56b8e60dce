oarlock_test(io checksum_test.cpp gguf_test.cpp model_test.cpp taking_test.cpp)
target_link_libraries(test_io PRIVATE oarlock_xxhash)
target_compile_definitions(test_io PRIVATE VERSION_1_FILE="${CMAKE_CURRENT_SOURCE_DIR}/version1.safetensors")

# `./dev fuzz` builds this. Only the reader is compiled again, by clang and with its checks.
get_property(reader GLOBAL PROPERTY OARLOCK_READER_SOURCES)
list(TRANSFORM reader PREPEND ${PROJECT_SOURCE_DIR}/src/io/)
list(APPEND reader ${CMAKE_CURRENT_SOURCE_DIR}/fuzz_reader.cpp)
set(fuzz_compiler clang++ -std=c++20 -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined
                  -fno-sanitize=vptr -fno-sanitize-recover=all)
foreach(source IN LISTS reader)
  file(RELATIVE_PATH stem ${PROJECT_SOURCE_DIR} ${source})
  string(MAKE_C_IDENTIFIER ${stem} stem)
  add_custom_command(OUTPUT ${stem}.o DEPENDS ${source} DEPFILE ${stem}.d
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${fuzz_compiler} -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src
            -MD -MF ${stem}.d -c ${source} -o ${stem}.o)
  list(APPEND fuzz_objects ${stem}.o)
endforeach()
add_custom_command(OUTPUT fuzz_reader DEPENDS ${fuzz_objects} oarlock_for_tests
                   COMMAND ${fuzz_compiler} ${fuzz_objects} $<TARGET_FILE:oarlock_for_tests> -o fuzz_reader)
add_custom_target(fuzzer DEPENDS fuzz_reader)
