# Only llama.cpp's headers are needed. ggml's functions are looked up in the program that loads the back end.
set(ggml ${OARLOCK_LLAMA_CPP}/ggml)
if(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "OARLOCK_LLAMA_CPP must name llama.cpp's source, but there is no ${ggml}/src/ggml-backend-impl.h")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml}/CMakeLists.txt ${ggml}/include/ggml.h)

file(STRINGS ${ggml}/CMakeLists.txt version REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)

set(commit ${OARLOCK_LLAMA_CPP_COMMIT})
if(EXISTS ${OARLOCK_LLAMA_CPP}/.git)
  execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${OARLOCK_LLAMA_CPP} OUTPUT_VARIABLE commit
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

add_library(oarlock_ggml MODULE
  backend.cpp buffer.cpp crew.cpp device.cpp fusions.cpp host.cpp matrices.cpp pages.cpp plan.cpp report.cpp
  operations/attention.cpp operations/elementwise.cpp operations/experts.cpp operations/key_lists.cpp
  operations/norms.cpp operations/products.cpp operations/rope.cpp operations/rows.cpp)
target_include_directories(oarlock_ggml PRIVATE .)
target_include_directories(oarlock_ggml SYSTEM PRIVATE ${ggml}/include ${ggml}/src)
target_compile_definitions(oarlock_ggml PRIVATE FMT_HEADER_ONLY OARLOCK_GGML_VERSION="${version}"
                                                OARLOCK_GGML_COMMIT="${commit}")
target_link_libraries(oarlock_ggml PRIVATE oarlock::oarlock oarlock_fmt ${CMAKE_DL_LIBS})
target_link_options(oarlock_ggml PRIVATE LINKER:--no-undefined LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(oarlock_ggml PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS oarlock_ggml LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
