oarlock_package_test(torch . --ignore=test_checkpoints.py ../python/test_docs.py)
oarlock_package_test(torch_checkpoints test_checkpoints.py)
set_tests_properties(torch torch_checkpoints PROPERTIES LABELS "python;torch")
