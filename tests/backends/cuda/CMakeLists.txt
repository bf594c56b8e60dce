add_library(simulated_device MODULE simulated/device.cpp simulated/memory.cpp)
target_include_directories(simulated_device PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(simulated_device PRIVATE oarlock_for_tests)
target_compile_options(simulated_device PRIVATE -O0 -fno-strict-aliasing)
target_link_options(simulated_device PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(simulated_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

oarlock_test(cuda decompositions_test.cpp device_test.cpp products_test.cpp vectors_test.cpp)
target_link_libraries(test_cuda PRIVATE test_dense)
add_dependencies(test_cuda simulated_device)
if(TARGET oarlock_cuda)
  add_dependencies(test_cuda oarlock_cuda)
  set_property(TEST cuda APPEND PROPERTY ENVIRONMENT OARLOCK_CUDA_PLUGIN=$<TARGET_FILE:oarlock_cuda>)

  # The plug-in's host code, with stand-ins for the calls that it makes in these tests.
  find_package(CUDAToolkit REQUIRED)
  set(plugin ${PROJECT_SOURCE_DIR}/src/backends/cuda/plugin)
  oarlock_test(cuda_plugin plugin/plugin_test.cpp plugin/strict_cuda.cpp ${plugin}/handles.cpp ${plugin}/products.cpp
                           ${plugin}/runtime.cpp ${plugin}/solvers.cpp ${plugin}/status.cpp)
  target_compile_definitions(test_cuda_plugin PRIVATE OARLOCK_VERSION="test")
  target_link_libraries(test_cuda_plugin PRIVATE CUDA::cublas CUDA::cublasLt CUDA::cusolver CUDA::cudart)
endif()

# The same program with another plug-in.
function(test_cuda_with name plugin filter)
  add_test(NAME cuda_${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/run_to_the_end.sh $<TARGET_FILE:test_cuda>
                                     --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(cuda_${name} PROPERTIES ENVIRONMENT OARLOCK_CUDA_PLUGIN=${plugin} TIMEOUT 900)
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  test_cuda_with(simulated $<TARGET_FILE:simulated_device> */cuda)
  test_cuda_with(no_plugin ${CMAKE_CURRENT_BINARY_DIR}/missing.so NoDevice.*)
endif()
