# What the library's own sources, and tests of its internals, compile with.
add_library(oarlock_internal INTERFACE)
target_include_directories(oarlock_internal INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(oarlock_internal INTERFACE oarlock_fmt Threads::Threads ${CMAKE_DL_LIBS})

# The sources are compiled once, for the library and for the tests.
add_library(oarlock_objects OBJECT)
target_link_libraries(oarlock_objects PUBLIC oarlock_internal PRIVATE oarlock_json oarlock_xxhash)
target_compile_definitions(oarlock_objects PRIVATE OARLOCK_VERSION="${PROJECT_VERSION}")
target_compile_options(oarlock_objects PRIVATE -O2 -fno-semantic-interposition)
set_target_properties(oarlock_objects PROPERTIES UNITY_BUILD_MODE GROUP)
set(oarlock_object_files $<TARGET_OBJECTS:oarlock_objects>)

# Kernels are compiled once for each instruction set, with no -m flags: see src/kernels/simd.hpp.
set(oarlock_isas portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  list(APPEND oarlock_isas avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND oarlock_isas neon)
endif()
if(OARLOCK_ONLY_ISA)
  set(oarlock_isas ${OARLOCK_ONLY_ISA})
  target_compile_definitions(oarlock_internal INTERFACE OARLOCK_ONLY_ISA=${OARLOCK_ONLY_ISA})
endif()
set(oarlock_highway_portable HWY_COMPILE_ONLY_SCALAR)
set(oarlock_highway_avx2 HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_AVX2 HWY_DISABLE_PCLMUL_AES)
set(oarlock_highway_avx512 HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_AVX3 HWY_DISABLE_PCLMUL_AES)
# The last stops Highway from asking for AES by a pragma, which g++ does not apply to implicit constructors.
set(oarlock_highway_neon HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_NEON TOOLCHAIN_MISS_SYS_AUXV_H)
# Skylake decodes a loop slowly if its branch touches a 32-byte boundary. g++ and clang spell the cure differently.
if(oarlock_isas MATCHES avx)
  set(oarlock_align_branches $<$<CXX_COMPILER_ID:GNU>:-Wa,-mbranches-within-32B-boundaries>
                             $<$<CXX_COMPILER_ID:Clang>:-mbranches-within-32B-boundaries>)
  # g++ would clear and copy a plan with string instructions, which take as long to start as a small product.
  target_compile_options(oarlock_objects PRIVATE ${oarlock_align_branches}
                                                 $<$<CXX_COMPILER_ID:GNU>:-mstringop-strategy=libcall>)
endif()
foreach(isa IN LISTS oarlock_isas)
  add_library(oarlock_kernels_${isa} OBJECT src/kernels/simd.hpp)
  set_target_properties(oarlock_kernels_${isa} PROPERTIES LINKER_LANGUAGE CXX UNITY_BUILD_MODE GROUP)
  target_link_libraries(oarlock_kernels_${isa} PRIVATE oarlock_internal oarlock_highway oarlock_xxhash)
  target_compile_definitions(oarlock_kernels_${isa} PRIVATE OARLOCK_ISA=${isa} ${oarlock_highway_${isa}})
  target_compile_options(oarlock_kernels_${isa} PRIVATE -O2 -fno-exceptions -fno-math-errno ${oarlock_align_branches}
                                                        ${OARLOCK_KERNEL_OPTIONS})
  list(APPEND oarlock_object_files $<TARGET_OBJECTS:oarlock_kernels_${isa}>)
endforeach()

# Most of a short source's time goes to the headers, so those of one call are compiled as one. Their private names
# must therefore differ.
function(oarlock_compile_together)
  file(RELATIVE_PATH group ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR}/${ARGV0})
  string(MAKE_C_IDENTIFIER ${group} group)
  set_source_files_properties(${ARGN} DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES UNITY_GROUP ${group})
endfunction()

function(oarlock_sources)
  target_sources(oarlock_objects PRIVATE ${ARGN})
  oarlock_compile_together(${ARGN})
endfunction()

function(oarlock_kernel_sources)
  oarlock_compile_together(${ARGN})
  foreach(isa IN LISTS oarlock_isas)
    target_sources(oarlock_kernels_${isa} PRIVATE ${ARGN})
  endforeach()
endfunction()

add_library(oarlock ${oarlock_object_files})
add_library(oarlock::oarlock ALIAS oarlock)
target_include_directories(oarlock PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(oarlock PUBLIC cxx_std_20)
target_link_libraries(oarlock PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# The soname changes whenever the ABI does, so that a program which needs recompiling does not start.
set_target_properties(oarlock PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.3)
if(BUILD_SHARED_LIBS AND NOT APPLE)
  # Workers sleep in the library's code, so dlclose must leave it mapped.
  target_link_options(oarlock PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endif()
