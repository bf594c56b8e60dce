include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/oarlock)
install(TARGETS oarlock EXPORT oarlock-targets)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT oarlock-targets NAMESPACE oarlock:: DESTINATION ${package_dir})
write_basic_package_version_file(oarlock-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/oarlock-config.cmake ${PROJECT_BINARY_DIR}/oarlock-config-version.cmake
        DESTINATION ${package_dir})

# Paths in the pkg-config file are relative to the file, so that `cmake --install --prefix` works.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(NOT BUILD_SHARED_LIBS)
  set(pkgconfig_static_libs " -lstdc++ -lm -pthread -ldl")
endif()
configure_file(cmake/oarlock.pc.in oarlock.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/oarlock.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
