add_executable(cuda_flows_test
  counted_flows_test.cpp flows_test.cpp images_test.cpp matching_test.cpp resident_test.cpp
  sharding_test.cpp)
target_link_libraries(cuda_flows_test PRIVATE test_support costate_gpu_flows)
foreach(path fused layered)
  costate_add_gpu_test(cuda.ffjord.${path} 1 cuda_flows_test --gtest_filter=*Ffjord*/${path})
  costate_add_gpu_test(cuda.flows.${path} 1 cuda_flows_test --gtest_filter=*OneGpu.*/${path}-*Ffjord*)
  costate_add_gpu_test(cuda.sharding.${path} 2-8 cuda_flows_test --gtest_filter=*ManyGpus.*/${path})
endforeach()
costate_add_gpu_test(cuda.resident 1 cuda_flows_test --gtest_filter=Resident.*)
costate_add_gpu_test(cuda.sharding.resident 2-8 cuda_flows_test --gtest_filter=*ManyGpus.*/resident)
costate_add_gpu_test(cuda.images 1-8 cuda_flows_test --gtest_filter=GpuImages.*)
costate_add_gpu_test(cuda.matching 1-8 cuda_flows_test --gtest_filter=GpuMatching.*)
costate_add_gpu_test(cuda.choice 1 cuda_flows_test --gtest_filter=OneGpuChoice.*)
costate_add_gpu_test(cuda.runs 1-2 cuda_flows_test --gtest_filter=Runs.*:Steps.*:Launches.*)
costate_add_gpu_test(cuda.rows 2 cuda_flows_test --gtest_filter=ManyGpusRows.*)

# Sets `variable` to sources that are compiled as one file, and so share their layered kernels.
# gpu-check has cores to spare, and machine code to make.
function(costate_join_sources variable file)
  set(sources ${ARGN})
  if(NOT COSTATE_GPU_TESTS_ONLY)
    list(TRANSFORM sources REPLACE "(.+)" "#include \"cuda/\\1\"\n")
    list(JOIN sources "" includes)
    set(sources "${CMAKE_CURRENT_BINARY_DIR}/${file}")
    file(CONFIGURE OUTPUT "${sources}" CONTENT "${includes}")
  endif()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

costate_join_sources(sources all_dynamics.cu
  dynamics_test.cu host_driven_test.cu hybrids_test.cu on_device_test.cu systems_test.cu)
add_library(cuda_dynamics OBJECT ${sources})
target_link_libraries(cuda_dynamics PUBLIC test_support costate_cuda_settings)
add_executable(cuda_dynamics_test)
target_link_libraries(cuda_dynamics_test PRIVATE cuda_dynamics costate_gpu_flows)
costate_add_gpu_test(cuda.dynamics 1-3 cuda_dynamics_test --gtest_filter=Gpu*-*CoupledRows*)
costate_add_gpu_test(cuda.lock_step 1-8 cuda_dynamics_test --gtest_filter=*CoupledRows*)
costate_add_gpu_test(cuda.on_device 1-8 cuda_dynamics_test --gtest_filter=OnDevice.*)

costate_join_sources(sources all_layers.cu layers_test.cu networks_test.cu)
add_executable(cuda_layers_test ${sources})
target_link_libraries(cuda_layers_test
  PRIVATE test_data_parallel test_network_cases test_support costate_gpu_flows costate_cuda_settings)
costate_add_gpu_test(cuda.layers 1 cuda_layers_test --gtest_filter=-*DataParallel*:*Networks*:Counted*)
costate_add_gpu_test(cuda.data_parallel 2-3 cuda_layers_test --gtest_filter=*DataParallel*)
costate_add_gpu_test(cuda.networks 1-3 cuda_layers_test --gtest_filter=*NetworksOnGpus*)

# It is apart, since every solve in a file with the stiff methods compiles them too.
costate_join_sources(sources all_stiff.cu stiff_networks_test.cu stiff_test.cu)
add_executable(cuda_stiff_test ${sources})
target_link_libraries(cuda_stiff_test PRIVATE test_support costate_cuda_settings)
costate_add_gpu_test(cuda.stiff 1 cuda_stiff_test --gtest_filter=StiffOnGpu.*)
costate_add_gpu_test(cuda.sharding.stiff 2-3 cuda_stiff_test --gtest_filter=StiffOnGpus.*:StiffNetworks.*)

# The simulator runs these for less time than optimising them takes, and counts none of their
# instructions.
if(NOT COSTATE_LOCAL_GPUS AND NOT COSTATE_GPU_TESTS_ONLY AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
  foreach(target cuda_layers_test cuda_stiff_test)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Ofast-compile=min>)
  endforeach()
endif()

add_custom_target(cuda_tests
  DEPENDS cuda_flows_test cuda_dynamics_test cuda_layers_test cuda_stiff_test gpusim)
if(NOT COSTATE_HAS_NCCL)
  return()
endif()
add_dependencies(cuda_tests gpusim_cases)

costate_add_test(simulated counts_test.cpp program_test.cpp)
costate_runs_program(simulated_test)
target_compile_definitions(simulated_test PRIVATE COSTATE_GPUSIM="$<TARGET_FILE:gpusim>"
  COSTATE_PTXAS="${CUDAToolkit_BIN_DIR}/ptxas" COSTATE_GPU_TESTS="$<TARGET_FILE_DIR:cuda_flows_test>")
add_dependencies(simulated_test cuda_tests)

if(COSTATE_HAS_MPI)
  add_executable(cuda_ranks_test ranks_test.cpp)
  target_link_libraries(cuda_ranks_test PRIVATE test_mpi_main cuda_dynamics costate_gpu_flows)
  add_executable(cuda_mpi_program mpi_program.cpp)
  target_link_libraries(cuda_mpi_program PRIVATE costate_gpu_flows MPI::MPI_CXX)
  add_dependencies(cuda_tests cuda_ranks_test cuda_mpi_program)
  set(launch "${CMAKE_CURRENT_SOURCE_DIR}/run-on-gpus" $<TARGET_FILE:gpusim> 2 ${mpirun} -n 2)
  set(two_ranks ${launch} $<TARGET_FILE:cuda_ranks_test>)
  add_test(NAME cuda.mpi_program COMMAND ${launch} $<TARGET_FILE:cuda_mpi_program>)
  add_test(NAME cuda.ranks COMMAND ${two_ranks} --gtest_filter=*Ranks.*-*Adopt*)
  # With NCCL as their only link, one process must wait in a collective while another allocates.
  # NCCL forbids that only within a process; --pedantic forbids it across them too.
  add_test(NAME cuda.ranks_without_mpi COMMAND env GPUSIM_FLAGS= ${two_ranks} --gtest_filter=*Adopt*)
  set_tests_properties(cuda.mpi_program cuda.ranks cuda.ranks_without_mpi PROPERTIES SKIP_RETURN_CODE 77)
endif()

# counts_test.cpp has the few bytes that the resident kernel spills for a gradient. Assembling takes
# minutes, so only `make spill-check` does it for sm_80, and for the dynamics.
set(check "${CMAKE_CURRENT_SOURCE_DIR}/check-spills" "${CUDAToolkit_BIN_DIR}/ptxas")
set(flows $<FILTER:$<TARGET_OBJECTS:costate_gpu_flows>,INCLUDE,/float_GRADIENTS> "resident_network.*Gradient")
add_test(NAME spills.flows.sm_90 COMMAND ${check} sm_90 ${flows})
add_test(NAME spills.flows.sm_80 CONFIGURATIONS Spills COMMAND ${check} sm_80 ${flows})
# The fused kernels for events and for a hybrid's Hessian would take longer still.
add_test(NAME spills.dynamics.sm_90 CONFIGURATIONS Spills
  COMMAND ${check} sm_90 $<TARGET_OBJECTS:cuda_dynamics> "fused_.*(EventField|ComposedField)|resident_network.*Gradient")

set(work "${CMAKE_CURRENT_BINARY_DIR}/documented")
add_test(NAME nvcc.documented_line_builds
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/build-as-documented" "${PROJECT_SOURCE_DIR}" "${prefix}" "${work}")
add_test(NAME nvcc.documented_line_runs
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run-on-gpus" $<TARGET_FILE:gpusim> 1-2 "${work}/decay")
set_tests_properties(nvcc.documented_line_builds PROPERTIES FIXTURES_REQUIRED installed
  FIXTURES_SETUP documented ENVIRONMENT_MODIFICATION 
  "PATH=path_list_prepend:${CUDAToolkit_BIN_DIR};CPLUS_INCLUDE_PATH=path_list_append:${eigen_folder}")
set_tests_properties(nvcc.documented_line_runs PROPERTIES FIXTURES_REQUIRED documented)

# The installed headers are system headers, in which nvcc would not even warn.
add_test(NAME nvcc.host_only_functor_does_not_compile COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -ptx
  -isystem "${prefix}/include" -isystem "${eigen_folder}" -I "${NCCL_INCLUDE_DIR}"
  "${CMAKE_CURRENT_SOURCE_DIR}/host_only_functor.cu")
set_tests_properties(nvcc.host_only_functor_does_not_compile PROPERTIES FIXTURES_REQUIRED installed
  PASS_REGULAR_EXPRESSION "error: calling a __host__ function[^\n]*from a __device__ function")

# A stand-in for nvidia-smi shows that the choice follows the number of GPUs.
file(GENERATE OUTPUT one_gpu/nvidia-smi CONTENT "#!/bin/sh\necho 'GPU 0: a test'\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
add_test(NAME cuda.runner_counts_gpus COMMAND sh -c "\"$0\" echo 1 echo ran; \"$0\" echo 2 program"
  "${CMAKE_CURRENT_SOURCE_DIR}/run-on-gpus")
set_tests_properties(cuda.runner_counts_gpus PROPERTIES
  ENVIRONMENT_MODIFICATION "PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/one_gpu;CUDA_VISIBLE_DEVICES=unset:"
  PASS_REGULAR_EXPRESSION "On real GPUs.\nran\nOn the simulator.\n--devices 2 --pedantic program")

# The longest start first, so that no core waits at the end.
set_tests_properties(cuda.ffjord.fused cuda.ffjord.layered cuda.sharding.fused cuda.sharding.layered
  cuda.data_parallel cuda.stiff spills.flows.sm_80 spills.flows.sm_90 spills.dynamics.sm_90
  nvcc.documented_line_builds PROPERTIES COST 100)
