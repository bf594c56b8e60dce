cmake_minimum_required(VERSION 3.22)
project(oarlock VERSION 0.1.0 DESCRIPTION "The linear-algebra layer of a machine-learning runtime" LANGUAGES C CXX)

option(BUILD_SHARED_LIBS "Build liboarlock as a shared library" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_BUILD_CLI "Build the oarlock command" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_BUILD_TESTS "Build the tests and the examples" OFF)
option(OARLOCK_BUILD_BENCH "Build the benchmarks" OFF)
option(OARLOCK_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# The compiler must not fuse a·b + c on its own: results would then differ between instruction sets.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-ffp-contract=off;-Wall;-Wextra;-Wshadow;-Wno-psabi>")
if(OARLOCK_WARNINGS_AS_ERRORS)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>")
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)

add_subdirectory(src)
if(OARLOCK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()

include(cmake/install.cmake)
