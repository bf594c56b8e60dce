# cuBLAS has had its grouped product since 12.5.
find_package(CUDAToolkit 12.5 QUIET)
if(TARGET CUDA::cublasLt AND TARGET CUDA::cusolver)
  # PTX, which the driver compiles for any GPU from Turing on when it is first used.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual CACHE STRING "The GPUs to compile for")
  endif()
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT TARGET CUDA::cusolver OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No CUDA plug-in: it needs nvcc 12.5 or later, with cuBLAS and cuSOLVER")
  return()
endif()
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows it only from 3.25.2.

add_library(oarlock_cuda MODULE device_code.cu handles.cpp products.cpp runtime.cpp solvers.cpp status.cpp)
set_target_properties(oarlock_cuda PROPERTIES UNITY_BUILD OFF)
target_include_directories(oarlock_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(oarlock_cuda PRIVATE OARLOCK_VERSION="${PROJECT_VERSION}")
# Multiply-adds are fused only where written, as on the CPU.
target_compile_options(oarlock_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--fmad=false>")
if(OARLOCK_WARNINGS_AS_ERRORS)
  target_compile_options(oarlock_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()
target_link_libraries(oarlock_cuda PRIVATE CUDA::cublas CUDA::cublasLt CUDA::cusolver CUDA::cudart_static)
target_link_options(oarlock_cuda PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(oarlock_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None CUDA_VISIBILITY_PRESET hidden
                                              INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS oarlock_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
