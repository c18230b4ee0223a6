# Here the programs share compiled solvers and flows, to save time. tests/package/check builds them alone.

foreach(name fit_measurements own_layer score_rows)
  add_executable(${name} ${name}.cpp)
  costate_uses_test_support(${name} costate_flows)
endforeach()
set(stored "${PROJECT_SOURCE_DIR}/tests/reference/version1")
add_test(NAME compatibility.fit_measurements COMMAND fit_measurements)
add_test(NAME compatibility.own_layer COMMAND own_layer)
add_test(NAME compatibility.score_rows
  COMMAND score_rows "${stored}/model.safetensors" "${stored}/expected.safetensors")

if(COSTATE_HAS_CUDA)
  add_executable(conditional_flow conditional_flow.cu)
  target_link_libraries(conditional_flow PRIVATE costate_gpu_flows costate_cuda_settings)
  target_compile_options(conditional_flow PRIVATE "SHELL:-include runtime/gpu_flows.hpp")
  costate_add_gpu_test(compatibility.conditional_flow 2 conditional_flow)
endif()
