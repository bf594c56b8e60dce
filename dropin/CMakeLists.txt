add_library(dropin_objects OBJECT call.cpp cblas.cpp loops.cpp packing.cpp products.cpp recent.cpp syrk.cpp)
target_sources(dropin_objects PRIVATE host_limit.cpp)
target_link_libraries(dropin_objects PUBLIC ${CMAKE_DL_LIBS})
target_include_directories(dropin_objects PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(dropin_objects PRIVATE OARLOCK_VERSION="${PROJECT_VERSION}")

function(oarlock_dropin name source)
  add_library(${name} SHARED ${source})
  target_link_libraries(${name} PRIVATE dropin_objects)
  target_link_options(${name} PRIVATE LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endfunction()

# A preload comes first, so the C++ runtime that it loaded would shut out a newer one that the program brings, as
# conda's do. So this one holds its own copies of the library and of the runtime.
oarlock_dropin(oarlock_blas spellings.cpp)
target_sources(oarlock_blas PRIVATE ${oarlock_object_files})
target_link_libraries(oarlock_blas PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;-static-libgcc" OARLOCK_HAS_STATIC_RUNTIME)
if(OARLOCK_HAS_STATIC_RUNTIME)
  target_link_options(oarlock_blas PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
endif()
target_include_directories(oarlock_blas INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(oarlock_blas PROPERTIES EXPORT_NAME blas)
add_library(oarlock::blas ALIAS oarlock_blas)
install(TARGETS oarlock_blas EXPORT oarlock-targets)
install(FILES oarlock_blas.h TYPE INCLUDE)

# It has MKLML's name, so it lives in a folder of its own, off the library path.
oarlock_dropin(mklml_intel paddle.cpp)
target_link_libraries(mklml_intel PRIVATE oarlock::oarlock)
set_target_properties(mklml_intel PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/paddle
                                             INSTALL_RPATH $ORIGIN/../..)
install(TARGETS mklml_intel LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/oarlock/paddle)
