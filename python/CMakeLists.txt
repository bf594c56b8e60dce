find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT} NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# A wheel keeps to Python's stable ABI, and takes nanobind's runtime from a package. Other builds link it in.
if(SKBUILD_SABI_COMPONENT)
  set(runtime BACKEND_MODULE nanobind_backend)
endif()
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS extension/array.cpp extension/attention.cpp extension/call.cpp
                    extension/convolution.cpp extension/devices.cpp extension/dlpack.cpp extension/experts.cpp
                    extension/layers.cpp extension/linalg.cpp extension/models.cpp extension/module.cpp
                    extension/products.cpp extension/rows.cpp extension/settings.cpp extension/sparse.cpp
                    extension/streams.cpp extension/vectors.cpp extension/weights.cpp extension/torch/actions.cpp
                    extension/torch/bridge.cpp extension/torch/operators.cpp extension/torch/padding.cpp
                    extension/torch/recurrence.cpp extension/torch/stretch.cpp ${runtime})
target_include_directories(_core SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_link_libraries(_core PRIVATE oarlock::oarlock oarlock_xxhash ${CMAKE_DL_LIBS})
target_compile_options(_core PRIVATE -O2)
# A RUNPATH would hide conda's C++ runtime and load the system's, which is too old for packages imported later.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
if(TARGET nanobind-static)
  target_compile_options(nanobind-static PRIVATE -O2 -w)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF)
endif()

# With this folder's parent on PYTHONPATH, the package runs from the build.
set(package ${CMAKE_CURRENT_BINARY_DIR}/oarlock)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
file(MAKE_DIRECTORY ${package})
file(GLOB earlier ${package}/*)
foreach(entry IN LISTS earlier)
  if(NOT EXISTS ${entry})  # A link to a source that is gone.
    file(REMOVE ${entry})
  endif()
endforeach()
file(GLOB modules CONFIGURE_DEPENDS oarlock/*.* oarlock/torch)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

# What a wheel's metadata would tell torch.compile.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/oarlock-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: oarlock\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\noarlock = oarlock.torch._compiler:backend\n")

# The generator imports the module. It does so outside the package, whose other dependencies a build need not have.
if(CMAKE_CROSSCOMPILING)
  message(WARNING "A cross build cannot import oarlock._core, and so leaves out _core.pyi. A native build's suits it.")
else()
  nanobind_add_stub(_core_stub MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package} DEPENDS _core)
endif()

if(SKBUILD)
  # A wheel cannot hold links, so the library has one name. The path lets the command and the drop-in libraries
  # find the LAPACK that the package depends on.
  set_property(TARGET oarlock PROPERTY VERSION)
  set_property(TARGET oarlock PROPERTY SOVERSION)
  set_property(TARGET oarlock oarlock_blas PROPERTY INSTALL_RPATH $ORIGIN $ORIGIN/../../scipy_openblas32/lib)
  install(TARGETS _core LIBRARY DESTINATION .)
  if(TARGET _core_stub)
    install(FILES ${package}/_core.pyi DESTINATION .)
  endif()
endif()
