set(CMAKE_CUDA_ARCHITECTURES 80)
enable_language(CUDA)

# nvcc only warns about host code called from the device, and then drops the kernel's body.
set(cuda_flags -std=c++20 --diag-error=20011,20013,20014,20015,20257 --diag-suppress=20012)

add_library(device_ready OBJECT device_ready.cu)
add_library(host_only_functor OBJECT EXCLUDE_FROM_ALL device_ready.cu)
target_compile_definitions(host_only_functor PRIVATE HOST_ONLY_FUNCTOR)
foreach(target device_ready host_only_functor)
  target_link_libraries(${target} PRIVATE costate::costate)
  target_compile_options(${target} PRIVATE ${cuda_flags})
endforeach()

add_test(NAME cuda.host_only_functor_does_not_compile
  COMMAND ${CMAKE_COMMAND} --build "${PROJECT_BINARY_DIR}" --target host_only_functor)
set_tests_properties(cuda.host_only_functor_does_not_compile PROPERTIES
  PASS_REGULAR_EXPRESSION "error: calling a __host__ function[^\n]*from a __device__ function")
