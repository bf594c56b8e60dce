oarlock_test(bits bits_test.cpp product_bits_test.cpp)
target_link_libraries(test_bits PRIVATE oarlock_xxhash)
target_compile_definitions(test_bits PRIVATE VERSION_1_FILE="${PROJECT_SOURCE_DIR}/tests/io/version1.safetensors")
