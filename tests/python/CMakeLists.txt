function(oarlock_package_test name)
  oarlock_pytest(${name} ${ARGN})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
                                                        OARLOCK_CUDA_PLUGIN=$<TARGET_FILE:simulated_device>)
endfunction()

oarlock_package_test(python . --ignore=test_examples.py)
oarlock_package_test(python_examples test_examples.py)
set_tests_properties(python_examples PROPERTIES LABELS full)
