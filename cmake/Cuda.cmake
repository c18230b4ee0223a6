# Sets up nvcc for what this project compiles itself, and sets COSTATE_HAS_CUDA, or else
# COSTATE_WHY_NO_CUDA. COSTATE_LOCAL_GPUS lists the architectures of this machine's GPUs.

execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                OUTPUT_VARIABLE capabilities ERROR_QUIET)
string(REGEX MATCHALL "(^|\n)[0-9]+\\.[0-9]" COSTATE_LOCAL_GPUS "${capabilities}")
list(TRANSFORM COSTATE_LOCAL_GPUS REPLACE "[\n.]" "")
list(FILTER COSTATE_LOCAL_GPUS EXCLUDE REGEX "^([1-6].|7[0-4])$")
list(REMOVE_DUPLICATES COSTATE_LOCAL_GPUS)

if(NOT COSTATE_USE_CUDA)
  set(COSTATE_WHY_NO_CUDA "COSTATE_USE_CUDA is off")
elseif(COSTATE_SANITIZE)
  # They must be the first library loaded, which the simulator's stand-ins are too.
  set(COSTATE_WHY_NO_CUDA "the sanitizers are on")
else()
  include(cmake/costate-cuda.cmake)
  if(NOT COSTATE_WHY_NO_CUDA AND NOT CUDAToolkit_NVCC_EXECUTABLE)
    set(COSTATE_WHY_NO_CUDA "the toolkit has no nvcc")
  endif()
endif()
if(COSTATE_WHY_NO_CUDA)
  set(level STATUS)
  if(COSTATE_NEEDS_CUDA)
    set(level FATAL_ERROR)
  elseif(COSTATE_LOCAL_GPUS AND COSTATE_USE_CUDA AND NOT COSTATE_SANITIZE)
    set(level WARNING)
  endif()
  message(${level} "CUDA is left out: ${COSTATE_WHY_NO_CUDA}")
  return()
endif()
set(COSTATE_HAS_CUDA ON)

# One PTX, which the simulator runs, and machine code from it for this machine's GPUs. A machine
# without any may be a login node, and a driver that is older than the toolkit refuses PTX. So it
# gets code for every family from sm_80 on, unless the build is for the tests.
set(code_flag "")
if(DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "CUDA architectures")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(code ${COSTATE_LOCAL_GPUS})
  if(COSTATE_GPU_CODE)
    set(code ${COSTATE_GPU_CODE})
  elseif(NOT code AND NOT COSTATE_BUILD_TESTS)
    set(code 80 90 100 120)
  endif()
  set(ptx compute_80)
  if("75" IN_LIST code)
    set(ptx compute_75)
  endif()
  list(TRANSFORM code PREPEND sm_)
  list(JOIN code , code)
  string(REGEX REPLACE ",$" "" code "${ptx},${code}")
  message(STATUS "CUDA code is for ${code}")
  set(code_flag "--generate-code=arch=${ptx},code=[${code}]")
  # Its lists would compile the source again for each architecture.
  set(CMAKE_CUDA_ARCHITECTURES OFF)
endif()
set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)

add_library(costate_cuda_settings INTERFACE)
target_link_libraries(costate_cuda_settings INTERFACE costate::cuda)
# The simulator reads the PTX uncompressed, and stands in for the shared runtime.
set(flags --no-compress -Xcompiler=-Wall,-Wextra,-Wshadow ${COSTATE_HOST_FLAGS_FOR_NVCC})
# Architectures and kernels are assembled side by side, which changes no instruction.
list(APPEND flags ${code_flag} --threads=0 -Xptxas=--split-compile=0)
if(COSTATE_WARNINGS_AS_ERRORS)
  list(APPEND flags -Werror=all-warnings)
endif()
target_compile_options(costate_cuda_settings INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")

# A test that runs on real GPUs if there are `devices` of them, and otherwise on the simulator.
function(costate_add_gpu_test name devices target)
  if(NOT COSTATE_HAS_NCCL AND NOT devices MATCHES "^1")
    return()
  endif()
  add_test(NAME ${name} COMMAND "${PROJECT_SOURCE_DIR}/tests/cuda/run-on-gpus"
    $<TARGET_FILE:gpusim> ${devices} $<TARGET_FILE:${target}> ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
