# Finds the CUDA toolkit and NCCL, if they are there, and sets COSTATE_HAS_CUDA.

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
# The sanitizers must be the first library loaded, which the simulator's stand-ins are too.
if(NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY OR COSTATE_SANITIZE)
  message(STATUS "CUDA tests and the simulator are left out: they need nvcc 13, NCCL and no sanitizer")
  return()
endif()
set(COSTATE_HAS_CUDA ON)
if(NOT COSTATE_BUILD_TESTS)
  return()
endif()

# The simulator reads the PTX for sm_80, uncompressed, and stands in for the shared runtime.
set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
set(CMAKE_CUDA_ARCHITECTURES 80-virtual)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)

add_library(costate_cuda_settings INTERFACE)
target_compile_features(costate_cuda_settings INTERFACE cxx_std_20)
# nvcc only warns about host code called from the device, and then drops the kernel's body.
target_compile_options(costate_cuda_settings INTERFACE
  -std=c++20 --no-compress --diag-error=20011,20013,20014,20015,20257 --diag-suppress=20012)

# A test that runs on real GPUs if there are `devices` of them, and otherwise on the simulator.
function(costate_add_gpu_test name devices target)
  add_test(NAME ${name} COMMAND "${PROJECT_SOURCE_DIR}/tests/cuda/run-on-gpus"
    $<TARGET_FILE:gpusim> ${devices} $<TARGET_FILE:${target}> ${ARGN})
endfunction()
