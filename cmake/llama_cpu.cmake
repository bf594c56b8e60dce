# Included in llama.cpp's build by tools/setup.sh.

# Its tools read GGML_BACKEND_PATH only if their own back ends are loaded at run time too, and x86 then refuses
# GGML_NATIVE. This gives the CPU back end that option's flag.
if(OARLOCK_MARCH)
  cmake_language(DEFER CALL target_compile_options ggml-cpu PRIVATE -march=${OARLOCK_MARCH})
endif()
# The quick build optimises ggml alone.
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES -O)
  add_compile_options(-O2)
endif()
