find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend far longer compiling than running, so they are not optimised.
# The solver and the flows that they link keep their own flags.
add_compile_options(-O0)
set(CMAKE_UNITY_BUILD ON)

add_library(test_support STATIC support/problems.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC costate_files costate_solves GTest::gtest_main)
target_compile_definitions(test_support PUBLIC
  COSTATE_REFERENCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/reference")
target_precompile_headers(test_support PRIVATE
  <costate/costate.hpp> <runtime/flows.hpp> <runtime/model_files.hpp> <gtest/gtest.h> <filesystem>)

function(costate_uses_test_support target)
  target_link_libraries(${target} PRIVATE test_support ${ARGN})
  target_precompile_headers(${target} REUSE_FROM test_support)
endfunction()

# The linker takes the first copy of a template, so only what needs these should get their slow ones.
foreach(name data_parallel network_cases)
  add_library(test_${name} STATIC support/${name}.cpp)
  costate_uses_test_support(test_${name} costate_flows)
endforeach()

function(costate_add_test name)
  add_executable(${name}_test ${ARGN})
  costate_uses_test_support(${name}_test)
  gtest_discover_tests(${name}_test NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES LABELS ${name})
endfunction()

if(COSTATE_HAS_MPI)
  # Open MPI's settings for root, for more ranks than cores, and to stay on this machine.
  set(mpirun env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_pml=ob1
    OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo ${MPIEXEC_EXECUTABLE})
  add_library(test_mpi_main STATIC support/mpi_main.cpp)
  target_link_libraries(test_mpi_main PUBLIC test_support MPI::MPI_CXX)
endif()

function(costate_runs_program target)
  target_compile_definitions(${target} PRIVATE COSTATE_PROGRAM="$<TARGET_FILE:costate_program>")
  add_dependencies(${target} costate_program)
  if(COSTATE_HAS_MPI)
    list(JOIN mpirun " " command)
    target_compile_definitions(${target} PRIVATE COSTATE_MPIRUN="${command}")
  endif()
endfunction()

set(prefix "${CMAKE_CURRENT_BINARY_DIR}/installed")
get_target_property(eigen_folders Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
list(GET eigen_folders 0 eigen_folder)
if(COSTATE_HAS_CUDA)
  add_subdirectory(cuda)
endif()
if(COSTATE_GPU_TESTS_ONLY)
  return()
endif()
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(rapidcheck REQUIRED)

costate_add_test(core core/cpu_team_test.cpp core/numbers_test.cpp core/parameters_test.cpp)
costate_add_test(solvers solvers/odeint_test.cpp solvers/solve_test.cpp
  solvers/fixed_size_path_test.cpp)
target_link_libraries(solvers_test PRIVATE Boost::headers)
costate_add_test(adjoint dynamics/dynamics_test.cpp dynamics/existing_code_test.cpp
  dynamics/reverse_mode_test.cpp adjoint/strategies_test.cpp)
costate_add_test(systems systems/changes_test.cpp systems/sensitivities_test.cpp
  systems/steps_test.cpp)
costate_add_test(stiff stiff/stiff_test.cpp)
costate_add_test(hard_cases hard_cases/breaks_test.cpp hard_cases/events_test.cpp
  hard_cases/hard_cases_test.cpp hard_cases/properties_test.cpp hard_cases/switches_test.cpp)
costate_add_test(defaults hard_cases/defaults_test.cpp hard_cases/inputs_test.cpp
  hard_cases/small_derivatives_test.cpp hard_cases/tangents_test.cpp)
costate_add_test(threads sharding/lock_step_test.cpp sharding/sums_test.cpp sharding/workers_test.cpp)
target_link_libraries(threads_test PRIVATE costate_flows rapidcheck)
costate_add_test(networks nn/hybrid_test.cpp nn/mlp_test.cpp)
costate_add_test(layers nn/layers_test.cpp models/parameter_file_test.cpp)
costate_add_test(references models/network_file_test.cpp models/series_test.cpp
  nn/network_test.cpp nn/references_test.cpp)
target_link_libraries(references_test PRIVATE test_network_cases costate_flows)
costate_add_test(data_parallel nn/data_parallel_test.cpp)
target_link_libraries(data_parallel_test PRIVATE test_data_parallel costate_flows)
costate_add_test(models models/flow_test.cpp models/image_flow_test.cpp
  models/matching_test.cpp models/model_file_test.cpp models/training_test.cpp
  models/transform_test.cpp)
target_link_libraries(models_test PRIVATE costate_flows)
costate_add_test(readers program/array_files_test.cpp program/data_sets_test.cpp
  program/reader_properties_test.cpp program/text_files_test.cpp)
costate_add_test(program program/commands_test.cpp program/images_test.cpp
  program/long_runs_test.cpp program/tables_test.cpp program/validation_test.cpp)
costate_runs_program(program_test)

if(COSTATE_HAS_MPI)
  target_sources(program_test PRIVATE program/launch_test.cpp)
  add_executable(mpi_test models/mpi_series_test.cpp nn/mpi_layers_test.cpp sharding/mpi_test.cpp)
  costate_uses_test_support(mpi_test test_mpi_main test_data_parallel costate_flows)
  add_test(NAME mpi.three_ranks COMMAND ${mpirun} -n 3 $<TARGET_FILE:mpi_test>)
endif()

# Sanitizers bring their own allocator, and add nothing to what the rest checks.
if(COSTATE_SANITIZE)
  return()
endif()

# As users compile: with its own copy of the solver, so that none of it comes from a slower build.
costate_add_test(optimised hard_cases/closed_forms_test.cpp solvers/methods_test.cpp
  ../src/runtime/solves.cpp)
target_compile_options(optimised_test PRIVATE -O2)
costate_add_test(fast_math solvers/fast_math_test.cpp)
target_compile_options(fast_math_test PRIVATE -O2 -ffast-math)
costate_add_test(rounding solvers/rounding_test.cpp)
target_compile_options(rounding_test PRIVATE -O2 $<$<CXX_COMPILER_ID:GNU>:--param=avoid-fma-max-bits=512>)
set_target_properties(optimised_test fast_math_test rounding_test PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  costate_add_test(allocation models/allocation_test.cpp models/solver_test.cpp
    stiff/stiff_solver_test.cpp)
  # Every solve in a file with the stiff methods compiles them too.
  set_source_files_properties(stiff/stiff_solver_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(allocation_test PRIVATE costate_flows)
endif()

# Each layer's headers must compile with only that layer's target to draw on.
foreach(layer core solvers dynamics adjoint sharding nn)
  get_target_property(headers costate_${layer} HEADER_SET)
  list(FILTER headers EXCLUDE REGEX "/mpi.hpp$")
  list(TRANSFORM headers REPLACE "(.+)" "#include \"\\1\"\n")
  list(JOIN headers "" includes)
  file(CONFIGURE OUTPUT layer_${layer}.cpp CONTENT "${includes}")
  add_library(layer_${layer} OBJECT "${CMAKE_CURRENT_BINARY_DIR}/layer_${layer}.cpp")
  target_link_libraries(layer_${layer} PRIVATE costate::${layer} costate_build_settings Boost::headers)
endforeach()

# This has a user's flags, since ours switch off the warning in question. It is only compiled.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(avx512_warnings OBJECT package/avx512_warnings.cpp)
  target_link_libraries(avx512_warnings PRIVATE costate::core)
  target_compile_options(avx512_warnings PRIVATE -O2 -march=skylake-avx512 -Wall -Werror)
endif()

add_test(NAME package.install COMMAND ${CMAKE_COMMAND} --install "${PROJECT_BINARY_DIR}" --prefix "${prefix}")
add_test(NAME package.consume COMMAND ${CMAKE_CTEST_COMMAND}
  --build-and-test "${CMAKE_CURRENT_SOURCE_DIR}/package" "${CMAKE_CURRENT_BINARY_DIR}/consumer"
  --build-generator "${CMAKE_GENERATOR}"
  --build-options -DFROM=package "-DCMAKE_PREFIX_PATH=${prefix}" "-DEigen3_DIR=${Eigen3_DIR}"
    "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
  --test-command consumer)
set_tests_properties(package.install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(package.consume PROPERTIES FIXTURES_REQUIRED installed)

add_subdirectory(compatibility)
add_subdirectory(manual)
