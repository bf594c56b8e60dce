# A user's project. It fetches Oarlock if given OARLOCK_URL, and otherwise finds it installed.
cmake_minimum_required(VERSION 3.22)
project(consumer C CXX)

if(OARLOCK_URL)
  include(FetchContent)
  FetchContent_Declare(oarlock GIT_REPOSITORY ${OARLOCK_URL} GIT_TAG main)
  FetchContent_MakeAvailable(oarlock)
else()
  find_package(oarlock 0.1 REQUIRED)
endif()

foreach(source embedding_table.cpp packed_layer.c)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE oarlock::oarlock)
endforeach()
