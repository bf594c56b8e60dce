add_custom_target(bench)
set(CMAKE_UNITY_BUILD OFF)

add_library(bench_worker STATIC product_data.cpp worker.cpp)
target_include_directories(bench_worker PUBLIC .)
target_compile_options(bench_worker PUBLIC -O2)

# Each contender is a program of its own. A suite adds a source to those that take part in it.
function(oarlock_contender name)
  list(TRANSFORM ARGN PREPEND contenders/)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(bench_${name} PRIVATE bench_worker)
  set_target_properties(bench_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
  add_dependencies(bench bench_${name})
endfunction()
set_target_properties(bench_worker PROPERTIES EXCLUDE_FROM_ALL ON)

oarlock_contender(oarlock
  oarlock_convolution.cpp
  oarlock_linalg.cpp
  oarlock_products.cpp
  oarlock_vectors.cpp
)
target_link_libraries(bench_oarlock PRIVATE oarlock)

oarlock_contender(vendor
  vendor.cpp
  vendor_linalg.cpp
  vendor_products.cpp
  vendor_vectors.cpp
)
target_link_libraries(bench_vendor PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(bench_vendor PRIVATE -fopenmp-simd)

add_executable(vendor_overhead EXCLUDE_FROM_ALL vendor_overhead.cpp)
target_link_libraries(vendor_overhead PRIVATE oarlock ${CMAKE_DL_LIBS})
set_target_properties(vendor_overhead PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_dependencies(bench vendor_overhead oarlock_blas)

oarlock_contender(limits limits.cpp)
target_link_libraries(bench_limits PRIVATE oarlock_limits)

if(EXISTS ${OARLOCK_PEERS}/lib/libdnnl.so)
  oarlock_contender(onednn onednn.cpp onednn_convolution.cpp)
  target_include_directories(bench_onednn SYSTEM PRIVATE ${OARLOCK_PEERS}/include)
  # It needs the newer C++ library that comes with it.
  target_link_libraries(bench_onednn PRIVATE ${OARLOCK_PEERS}/lib/libdnnl.so ${OARLOCK_PEERS}/lib/libstdc++.so.6)
endif()

set(ggml ${OARLOCK_PEERS}/../ggml)
if(EXISTS ${ggml}/native/bin/libggml-cpu.so)
  oarlock_contender(ggml ggml.cpp)
  target_include_directories(bench_ggml SYSTEM PRIVATE ${ggml}/source/ggml/include)
  target_link_libraries(bench_ggml PRIVATE ${ggml}/native/bin/libggml-cpu.so ${ggml}/native/bin/libggml-base.so)

  oarlock_contender(oarlock_gguf oarlock_gguf.cpp)
  target_include_directories(bench_oarlock_gguf SYSTEM PRIVATE ${ggml}/source/ggml/include)
  target_link_libraries(bench_oarlock_gguf PRIVATE oarlock ${ggml}/native/bin/libggml-base.so)
endif()

if(EXISTS ${ggml}/native/bin/libllama.so)
  add_executable(bench_llama EXCLUDE_FROM_ALL contenders/llama_decoder.cpp)
  target_include_directories(bench_llama SYSTEM PRIVATE ${ggml}/source/include ${ggml}/source/ggml/include)
  target_link_libraries(bench_llama PRIVATE ${ggml}/native/bin/libllama.so ${ggml}/native/bin/libggml.so)
  target_compile_definitions(bench_llama PRIVATE LLAMA_BIN="${ggml}/native/bin")
  target_compile_options(bench_llama PRIVATE -Wno-deprecated-declarations)
  set_target_properties(bench_llama PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endif()

find_library(OARLOCK_LIBXSMM xsmm)
find_library(OARLOCK_LIBXSMM_NO_BLAS xsmmnoblas)
find_package(OpenMP COMPONENTS CXX)
if(OARLOCK_LIBXSMM AND OpenMP_FOUND)
  oarlock_contender(libxsmm libxsmm.cpp)
  target_link_libraries(bench_libxsmm PRIVATE ${OARLOCK_LIBXSMM} ${OARLOCK_LIBXSMM_NO_BLAS} OpenMP::OpenMP_CXX
                                              ${CMAKE_DL_LIBS})
endif()

# tools/gpu/run runs it. It is listed here so that it is linted.
if(TARGET oarlock_cuda)
  find_package(CUDAToolkit REQUIRED)
  add_executable(bench_cuda EXCLUDE_FROM_ALL cuda.cpp)
  target_link_libraries(bench_cuda PRIVATE oarlock CUDA::cublas CUDA::cudart)
endif()
