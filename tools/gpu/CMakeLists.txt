# The CUDA place, its tests and its benchmark, built from the files that `./run gather` left in KIT.
cmake_minimum_required(VERSION 3.24)
project(oarlock_gpu LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_INCLUDE_PATH ${KIT}/include)
set(BUILD_SHARED_LIBS ON CACHE BOOL "")
set(OARLOCK_BUILD_CUDA ON CACHE BOOL "")
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
add_subdirectory(${root} oarlock)
if(TARGET _core_stub)  # Nothing here checks types, and the generator needs more packages.
  set_target_properties(_core_stub PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
set(BUILD_SHARED_LIBS OFF)
add_subdirectory(${KIT}/googletest googletest EXCLUDE_FROM_ALL)
if(NOT TARGET oarlock_cuda)
  message(FATAL_ERROR "This needs nvcc 12.5 or later, with cuBLAS and cuSOLVER.")
endif()

file(GLOB tests ${root}/tests/backends/cuda/*.cpp ${root}/tests/support/*.cpp ${root}/tests/linalg/dense.cpp)
# The tests use private names, so they hold the library's objects, as in the usual build.
get_directory_property(objects DIRECTORY ${root} DEFINITION oarlock_object_files)
add_executable(test_cuda ${tests} ${objects})
target_include_directories(test_cuda PRIVATE ${root}/tests ${root}/src ${KIT}/include)
target_compile_options(test_cuda PRIVATE -O0)
target_link_libraries(test_cuda PRIVATE oarlock_internal gtest_main)
add_dependencies(test_cuda oarlock oarlock_cuda)

find_package(CUDAToolkit REQUIRED)
add_executable(bench_cuda ${root}/bench/cuda.cpp)
target_link_libraries(bench_cuda PRIVATE oarlock CUDA::cublas CUDA::cudart)
