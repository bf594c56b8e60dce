oarlock_package_test(torch test_convert.py ../python/test_docs.py)
set_tests_properties(torch PROPERTIES LABELS "python;torch")
oarlock_package_test(checkpoints test_checkpoints.py)
set_tests_properties(checkpoints PROPERTIES LABELS full)
