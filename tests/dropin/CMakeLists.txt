add_executable(test_blas_header header_test.c)
target_link_libraries(test_blas_header PRIVATE oarlock::blas)
set_target_properties(test_blas_header PROPERTIES C_STANDARD 99 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_test(NAME blas_header COMMAND test_blas_header)

if(NOT CMAKE_CROSSCOMPILING)
  oarlock_pytest(dropin test_blas.py test_mklml.py test_wheels.py)
  oarlock_pytest(dropin_avx2 test_blas.py -k "gemm or gemv or small")
  set_property(TEST dropin_avx2 APPEND PROPERTY ENVIRONMENT OARLOCK_ISA=avx2)
  add_library(starving_malloc MODULE starving_malloc.c)
  target_link_libraries(starving_malloc PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(starving_malloc PROPERTIES C_VISIBILITY_PRESET default
                                                   LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  oarlock_pytest(dropin_without_memory test_blas.py test_mklml.py
                 -k "not (environment or numpy or thread or is_an_input or failure)")
  set_property(TEST dropin_without_memory APPEND PROPERTY ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:starving_malloc>)
  oarlock_pytest(dropin_outside test_netlib.py test_programs.py)
  set_tests_properties(dropin_outside PROPERTIES LABELS full)
endif()
