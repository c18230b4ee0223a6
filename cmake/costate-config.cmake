include(CMakeFindDependencyMacro)
if(NOT TARGET Eigen3::Eigen)
  find_dependency(Eigen3 NO_MODULE)  # Asking for 3.4 would refuse 5.
endif()
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/costate-targets.cmake")

if("cuda" IN_LIST costate_FIND_COMPONENTS)
  include("${CMAKE_CURRENT_LIST_DIR}/costate-cuda.cmake")
  if(NOT TARGET costate::cuda AND costate_FIND_REQUIRED_cuda)
    set(costate_FOUND FALSE)
    set(costate_NOT_FOUND_MESSAGE "Its component cuda is left out: ${COSTATE_WHY_NO_CUDA}.")
  endif()
endif()
