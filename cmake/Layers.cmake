# Each layer is a target with an include directory of its own, so that a header can reach only the
# layers that its target links.

function(costate_add_layer name directory)
  set(base "${PROJECT_SOURCE_DIR}/${directory}/include")
  cmake_path(NORMAL_PATH base)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${base}/*.hpp" "${base}/*.cuh")
  add_library(costate_${name} INTERFACE)
  add_library(costate::${name} ALIAS costate_${name})
  set_target_properties(costate_${name} PROPERTIES EXPORT_NAME ${name})
  target_sources(costate_${name} INTERFACE FILE_SET HEADERS BASE_DIRS "${base}" FILES ${headers})
  target_compile_features(costate_${name} INTERFACE cxx_std_20)
  target_link_libraries(costate_${name} INTERFACE ${ARGN})
  set(COSTATE_LAYERS ${COSTATE_LAYERS} costate_${name} PARENT_SCOPE)
endfunction()
