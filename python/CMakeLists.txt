find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

foreach(scalar float double)
  costate_add_instance(callbacks bindings/callbacks.cpp ${scalar})
endforeach()
set_source_files_properties(${callbacks} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

nanobind_add_module(costate_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN costate ${callbacks}
  bindings/devices.cpp bindings/flows.cpp bindings/module.cpp bindings/networks.cpp)
target_include_directories(costate_python PRIVATE .)
if(NOT SKBUILD)
  target_compile_options(costate_python PRIVATE -O1)
endif()
target_link_libraries(costate_python PRIVATE costate_commands costate_command_line)
target_link_options(costate_python PRIVATE LINKER:--exclude-libs,ALL)

# The build folder holds the package too, so that the tests need no wheel. The GPU half must be in
# ../lib/costate, as it is for the program.
set(package "${CMAKE_CURRENT_BINARY_DIR}/costate")
set_target_properties(costate_python PROPERTIES OUTPUT_NAME _core UNITY_BUILD ON
  LIBRARY_OUTPUT_DIRECTORY "${package}/lib" INSTALL_RPATH_USE_LINK_PATH ON)
file(MAKE_DIRECTORY "${package}/lib")
file(CREATE_LINK "${PROJECT_BINARY_DIR}/lib/costate" "${package}/lib/costate" SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/costate"
     costate/*.py costate/torch costate/lib/*.py)
foreach(source ${sources})
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/costate/${source}" "${package}/${source}" SYMBOLIC)
endforeach()

if(COSTATE_HAS_CUDA)
  add_dependencies(costate_python costate_gpu)
endif()
if(SKBUILD)
  install(TARGETS costate_python LIBRARY DESTINATION costate/lib)
  if(COSTATE_HAS_CUDA)
    install(TARGETS costate_gpu LIBRARY DESTINATION costate/lib/costate)
  endif()
endif()

if(COSTATE_BUILD_TESTS)
  set(pytest "${Python_EXECUTABLE}" -m pytest -q -p no:cacheprovider)
  set(tests "${CMAKE_CURRENT_SOURCE_DIR}/tests")
  add_test(NAME python.flows COMMAND ${pytest} "${tests}/flows")
  add_test(NAME python.torch COMMAND ${pytest} "${tests}/odeint")
  set(names python.flows python.torch)
  add_custom_target(python_tests DEPENDS costate_python programs)
  if(COSTATE_HAS_CUDA)
    add_test(NAME python.device_memory COMMAND "${PROJECT_SOURCE_DIR}/tests/cuda/run-on-gpus"
      $<TARGET_FILE:gpusim> 1 ${pytest} "${tests}/device_memory")
    list(APPEND names python.device_memory)
  endif()
  set_tests_properties(${names} PROPERTIES COST 100 LABELS python ENVIRONMENT
    "PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR};COSTATE_PROGRAM=$<TARGET_FILE:costate_program>;PYTHONPYCACHEPREFIX=${CMAKE_CURRENT_BINARY_DIR}/bytecode")
endif()
