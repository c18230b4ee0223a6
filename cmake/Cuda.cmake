# Sets up nvcc for what this project compiles itself, if it can, and sets COSTATE_HAS_CUDA.

# The sanitizers must be the first library loaded, which the simulator's stand-ins are too.
if(COSTATE_USE_CUDA AND NOT COSTATE_SANITIZE)
  include(cmake/costate-cuda.cmake)
endif()
if(NOT TARGET costate::cuda OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "CUDA is left out: it needs nvcc 13, NCCL and no sanitizer")
  return()
endif()
set(COSTATE_HAS_CUDA ON)

# Machine code for the GPUs that are here, and PTX, which the simulator and any GPU from sm_80 on can run.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities RESULT_VARIABLE failed ERROR_QUIET)
  set(CMAKE_CUDA_ARCHITECTURES "")
  if(NOT failed)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" CMAKE_CUDA_ARCHITECTURES "${capabilities}")
  endif()
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "([0-9]+)\\.([0-9])" "\\1\\2-real")
  list(FILTER CMAKE_CUDA_ARCHITECTURES EXCLUDE REGEX "^([1-6].|7[0-4])-")
  list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)
  list(APPEND CMAKE_CUDA_ARCHITECTURES 80-virtual)
endif()
set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)

add_library(costate_cuda_settings INTERFACE)
target_link_libraries(costate_cuda_settings INTERFACE costate::cuda)
# The simulator reads the PTX uncompressed, and stands in for the shared runtime.
set(flags --no-compress -Xcompiler=-Wall,-Wextra,-Wshadow ${COSTATE_HOST_FLAGS_FOR_NVCC})
if(COSTATE_WARNINGS_AS_ERRORS)
  list(APPEND flags -Werror=all-warnings)
endif()
target_compile_options(costate_cuda_settings INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")

# A test that runs on real GPUs if there are `devices` of them, and otherwise on the simulator.
function(costate_add_gpu_test name devices target)
  add_test(NAME ${name} COMMAND "${PROJECT_SOURCE_DIR}/tests/cuda/run-on-gpus"
    $<TARGET_FILE:gpusim> ${devices} $<TARGET_FILE:${target}> ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
