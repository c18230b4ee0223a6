# Defines costate::cuda: the CUDA layer with what it links. Without a toolkit that will do, it sets
# COSTATE_WHY_NO_CUDA instead. It sets COSTATE_HAS_NCCL if several GPUs can be used.

find_package(CUDAToolkit QUIET)
set(COSTATE_WHY_NO_CUDA "")
if(NOT CUDAToolkit_FOUND)
  set(COSTATE_WHY_NO_CUDA "no CUDA toolkit was found. Put nvcc on the PATH, or set CUDAToolkit_ROOT")
elseif(CUDAToolkit_VERSION VERSION_LESS 12.8)
  set(COSTATE_WHY_NO_CUDA "the toolkit is ${CUDAToolkit_VERSION}, and 12.8 or later is needed")
elseif(NOT TARGET CUDA::cublas)
  set(COSTATE_WHY_NO_CUDA "the toolkit in ${CUDAToolkit_BIN_DIR} has no cuBLAS")
endif()
if(COSTATE_WHY_NO_CUDA)
  return()
endif()

# NCCL has no CMake package. It may be the system's or the toolkit's, or else Python's, which has no
# libnccl.so.
function(costate_find_nccl)
  execute_process(COMMAND python3 -c "import nvidia.nccl as nccl; print(list(nccl.__path__)[0])"
                  OUTPUT_VARIABLE from_python OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(roots ${NCCL_ROOT} $ENV{NCCL_ROOT})
  find_path(NCCL_INCLUDE_DIR nccl.h PATH_SUFFIXES include
            HINTS ${roots} ${CUDAToolkit_INCLUDE_DIRS} PATHS ${from_python})
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR PATH_SUFFIXES lib lib64
               HINTS ${roots} ${CUDAToolkit_LIBRARY_DIR} "${CUDAToolkit_BIN_DIR}/.."
               PATHS ${from_python})
  if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    message(STATUS "NCCL is left out, so one GPU can be used: it was not found. Set NCCL_ROOT")
    return()
  endif()
  file(STRINGS "${NCCL_INCLUDE_DIR}/nccl.h" version REGEX "^#define NCCL_(MAJOR|MINOR) ")
  string(REGEX MATCHALL "[0-9]+" version "${version}")
  list(JOIN version . version)
  if(version VERSION_LESS 2.14)
    message(STATUS "NCCL is left out, so one GPU can be used: it is ${version}, and 2.14 is needed")
    return()
  endif()
  message(STATUS "NCCL ${version} is ${NCCL_LIBRARY}")
  set(COSTATE_HAS_NCCL ON PARENT_SCOPE)
endfunction()

option(COSTATE_USE_NCCL "Use several GPUs, if NCCL is found" ON)
set(COSTATE_HAS_NCCL OFF)
if(COSTATE_USE_NCCL)
  costate_find_nccl()
endif()
if(TARGET costate::cuda)
  return()
endif()

add_library(costate::cuda INTERFACE IMPORTED GLOBAL)
target_link_libraries(costate::cuda INTERFACE costate::cuda_headers CUDA::cudart CUDA::cublas)
if(COSTATE_HAS_NCCL)
  target_include_directories(costate::cuda INTERFACE "${NCCL_INCLUDE_DIR}")
  target_link_libraries(costate::cuda INTERFACE "${NCCL_LIBRARY}")
else()
  target_compile_definitions(costate::cuda INTERFACE COSTATE_NO_NCCL)
endif()
# Eigen must be the same in files that nvcc compiles and in those that it does not.
target_compile_definitions(costate::cuda INTERFACE EIGEN_NO_CUDA)
# nvcc only warns about host code called from the device, and then drops the kernel's body.
target_compile_options(costate::cuda INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--diag-error=20011,20013,20014,20015,20257>")
