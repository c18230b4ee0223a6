# The simulator is test equipment: it is never installed.

find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# The interpreter sets rounding modes, must not fuse what PTX keeps apart, and wraps as a GPU does.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-frounding-math;-ffp-contract=off;-fwrapv;-fno-math-errno>")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/gpusim")

add_library(gpusim_machine SHARED
  machine/counts.cpp machine/memory.cpp machine/races.cpp machine/stop.cpp machine/streams.cpp
  ptx/collective.cpp ptx/conversion.cpp ptx/decoder.cpp ptx/executor.cpp ptx/integer.cpp
  ptx/memory_access.cpp ptx/mma.cpp ptx/module.cpp ptx/real.cpp ptx/statement.cpp
  ptx/system_calls.cpp ptx/wmma.cpp)
target_include_directories(gpusim_machine PUBLIC .)
target_compile_features(gpusim_machine PUBLIC cxx_std_20)
target_compile_options(gpusim_machine PRIVATE -fno-semantic-interposition)
target_link_libraries(gpusim_machine
  PUBLIC costate_build_settings Threads::Threads PRIVATE nlohmann_json::nlohmann_json)

set_target_properties(gpusim_machine PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(group machine ptx)
  get_target_property(sources gpusim_machine SOURCES)
  list(FILTER sources INCLUDE REGEX "^${group}/")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endforeach()

add_executable(gpusim launcher.cpp)
target_compile_features(gpusim PRIVATE cxx_std_20)
target_link_libraries(gpusim PRIVATE costate_build_settings CLI11::CLI11)
set_source_files_properties(launcher.cpp machine/counts.cpp PROPERTIES COMPILE_OPTIONS -O0)

# A stand-in has the soname and symbol version of the real library. Every entry point of the real
# one gets a weak definition that stops the program, which the stand-in's own definitions replace.
function(gpusim_add_stand_in name real_library versioned)
  execute_process(COMMAND "${CMAKE_NM}" -D --defined-only "${real_library}"
                  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND "${CMAKE_OBJDUMP}" -p "${real_library}"
                  OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "SONAME +([^\n]+)" soname "${headers}")
  set(soname "${CMAKE_MATCH_1}")
  string(REGEX MATCHALL " [TW] [A-Za-z0-9_]+" functions "${symbols}")
  list(FILTER functions INCLUDE REGEX " (__)?(cuda|cublas|nccl)")
  list(TRANSFORM functions REPLACE " . (.+)" "MISSING(\\1)")
  list(JOIN functions "\n" functions)
  configure_file(api/missing.cpp.in missing_${name}.cpp @ONLY)

  add_library(gpusim_${name} SHARED ${ARGN} "${CMAKE_CURRENT_BINARY_DIR}/missing_${name}.cpp")
  set_target_properties(gpusim_${name} PROPERTIES NO_SONAME ON)
  target_include_directories(gpusim_${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_options(gpusim_${name} PRIVATE -O1)
  target_link_libraries(gpusim_${name} PRIVATE gpusim_machine)
  target_link_options(gpusim_${name} PRIVATE "LINKER:-soname,${soname}")
  if(versioned)
    file(CONFIGURE OUTPUT ${name}.map CONTENT "${soname} { global: cu*; __cu*; };\n")
    target_link_options(gpusim_${name} PRIVATE "LINKER:--version-script,${CMAKE_CURRENT_BINARY_DIR}/${name}.map")
  endif()
  add_dependencies(gpusim gpusim_${name})
endfunction()

gpusim_add_stand_in(cudart "${CUDA_cudart_LIBRARY}" ON
  api/allocations.cpp api/assembler.cpp api/devices.cpp api/kernels.cpp api/ordering.cpp)
gpusim_add_stand_in(cublas "${CUDA_cublas_LIBRARY}" ON api/cublas.cpp)
if(COSTATE_HAS_NCCL)
  gpusim_add_stand_in(nccl "${NCCL_LIBRARY}" OFF api/communicator.cpp api/nccl.cpp api/reduction.cpp)
  target_include_directories(gpusim_nccl SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}")
endif()

# The toolkit has no driver to take the names from, and programs need only one of them.
add_library(gpusim_driver SHARED api/driver.cpp)
set_target_properties(gpusim_driver PROPERTIES NO_SONAME ON)
target_link_libraries(gpusim_driver PRIVATE gpusim_machine)
target_link_options(gpusim_driver PRIVATE "LINKER:-soname,libcuda.so.1")
add_dependencies(gpusim gpusim_driver)

if(COSTATE_BUILD_TESTS AND COSTATE_HAS_NCCL)
  add_subdirectory(cases)
endif()
