add_subdirectory(core)
add_subdirectory(threads)
add_subdirectory(kernels)
add_subdirectory(vendor)
