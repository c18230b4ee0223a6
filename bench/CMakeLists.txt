find_package(benchmark REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(CLI11 2.1 REQUIRED)

# What is timed takes minutes to optimise, so only `benchmarks` builds it.
add_custom_target(benchmarks DEPENDS costate_program)
function(costate_add_benchmark name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${ARGN})
  costate_uses_devices(bench_${name})
  target_link_libraries(bench_${name} PRIVATE costate_processor_check
    benchmark::benchmark Boost::headers CLI11::CLI11)
  set_target_properties(bench_${name} PROPERTIES UNITY_BUILD ON)
  add_dependencies(benchmarks bench_${name})
endfunction()

set(workloads flows.cpp lorenz.cpp lorenz_odeint.cpp paths.cpp peak.cpp products.cpp workloads.cpp)
costate_add_benchmark(workloads ${workloads})
set_source_files_properties(lorenz_odeint.cpp PROPERTIES COMPILE_OPTIONS -O3)
costate_add_benchmark(scaling scaling.cpp)
costate_add_benchmark(memory memory.cpp)
costate_add_benchmark(defaults defaults.cpp)
costate_add_benchmark(burgers burgers.cpp)
costate_add_benchmark(one_row one_row.cpp one_row_odeint.cpp)
set_source_files_properties(one_row_odeint.cpp PROPERTIES COMPILE_OPTIONS -O3)
find_library(CVODES_LIBRARY sundials_cvodes)
if(CVODES_LIBRARY)
  add_library(bench_stiff_odeint OBJECT EXCLUDE_FROM_ALL stiff_odeint.cpp)
  target_link_libraries(bench_stiff_odeint PRIVATE costate_build_settings Boost::headers)
  target_compile_options(bench_stiff_odeint PRIVATE -O3 -std=c++17)
  costate_add_benchmark(stiff stiff.cpp)
  target_link_libraries(bench_stiff PRIVATE bench_stiff_odeint costate_plot costate_files "${CVODES_LIBRARY}")
endif()
if(COSTATE_HAS_CUDA)
  add_library(bench_scaling_gpu OBJECT EXCLUDE_FROM_ALL scaling_gpu.cu)
  target_link_libraries(bench_scaling_gpu
    PUBLIC costate_cuda_settings costate_build_settings benchmark::benchmark)
  target_link_libraries(bench_scaling PRIVATE bench_scaling_gpu)
  target_compile_definitions(bench_scaling PRIVATE COSTATE_WITH_CUDA)
  add_executable(bench_lorenz_gpu EXCLUDE_FROM_ALL lorenz_gpu.cu lorenz_odeint.cpp)
  target_link_libraries(bench_lorenz_gpu
    PRIVATE costate_cuda_settings costate_build_settings benchmark::benchmark Boost::headers)
endif()

# It counts and does not time.
add_executable(bench_work_precision work_precision.cpp)
target_link_libraries(bench_work_precision PRIVATE costate_solves costate_plot Boost::headers)
target_compile_options(bench_work_precision PRIVATE -Og)

if(COSTATE_BUILD_TESTS AND NOT COSTATE_GPU_TESTS_ONLY)
  add_test(NAME bench.work_precision COMMAND bench_work_precision)

  # The same sources, quickly compiled, to test the answers that they time.
  add_executable(bench_unoptimised ${workloads})
  target_link_libraries(bench_unoptimised PRIVATE costate_devices benchmark::benchmark Boost::headers CLI11::CLI11)
  target_compile_options(bench_unoptimised PRIVATE -O0 -include runtime/solves.hpp)
  set_target_properties(bench_unoptimised PROPERTIES UNITY_BUILD ON)
  add_test(NAME bench.workloads COMMAND bench_unoptimised --devices cpu --benchmark_min_time=0.001
    "--benchmark_filter=^(spiral|residual32|cnf2d)/discrete" "${CMAKE_CURRENT_SOURCE_DIR}/workloads")
  set_tests_properties(bench.workloads PROPERTIES FAIL_REGULAR_EXPRESSION "ERROR|not accurate"
    PASS_REGULAR_EXPRESSION "spiral/discrete.*residual32/discrete.*cnf2d/discrete")
endif()
