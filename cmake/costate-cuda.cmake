# Defines costate::cuda, if CUDA 13 and NCCL are found: the CUDA layer with what it links.

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  # NCCL has no CMake package.
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
if(NOT CUDAToolkit_FOUND OR NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY OR TARGET costate::cuda)
  return()
endif()

add_library(costate::cuda INTERFACE IMPORTED GLOBAL)
target_include_directories(costate::cuda INTERFACE "${NCCL_INCLUDE_DIR}")
target_link_libraries(costate::cuda INTERFACE
  costate::cuda_headers CUDA::cudart CUDA::cublas "${NCCL_LIBRARY}")
# Eigen must be the same in files that nvcc compiles and in those that it does not.
target_compile_definitions(costate::cuda INTERFACE EIGEN_NO_CUDA)
# nvcc only warns about host code called from the device, and then drops the kernel's body.
target_compile_options(costate::cuda INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--diag-error=20011,20013,20014,20015,20257>")
