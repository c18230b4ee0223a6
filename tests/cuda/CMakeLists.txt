add_executable(device_ready device_ready.cu)
add_library(host_only_functor OBJECT EXCLUDE_FROM_ALL device_ready.cu)
target_compile_definitions(host_only_functor PRIVATE HOST_ONLY_FUNCTOR)
foreach(target device_ready host_only_functor)
  target_link_libraries(${target} PRIVATE costate::costate costate_cuda_settings)
endforeach()

costate_add_gpu_test(cuda.solvers_run_in_a_kernel 1 device_ready)

add_test(NAME cuda.host_only_functor_does_not_compile
  COMMAND ${CMAKE_COMMAND} --build "${PROJECT_BINARY_DIR}" --target host_only_functor)
set_tests_properties(cuda.host_only_functor_does_not_compile PROPERTIES
  PASS_REGULAR_EXPRESSION "error: calling a __host__ function[^\n]*from a __device__ function")

# A stand-in for nvidia-smi shows that the choice follows the number of GPUs.
file(GENERATE OUTPUT one_gpu/nvidia-smi CONTENT "#!/bin/sh\necho 'GPU 0: a test'\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
add_test(NAME cuda.runner_counts_gpus COMMAND sh -c "\"$0\" echo 1 echo ran; \"$0\" echo 2 program"
  "${CMAKE_CURRENT_SOURCE_DIR}/run-on-gpus")
set_tests_properties(cuda.runner_counts_gpus PROPERTIES
  ENVIRONMENT_MODIFICATION "PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/one_gpu;CUDA_VISIBLE_DEVICES=unset:"
  PASS_REGULAR_EXPRESSION "On real GPUs.\nran\nOn the simulator.\n--devices 2 --pedantic program")
