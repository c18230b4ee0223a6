# What the manual shows must compile, and the mistakes that it warns of must give one clear error.

set(includes "$<TARGET_PROPERTY:test_support,INCLUDE_DIRECTORIES>;${Boost_INCLUDE_DIRS}")
set(flags -std=c++20 -w "-I$<JOIN:${includes},$<SEMICOLON>-I>")
set(compile "${CMAKE_CURRENT_SOURCE_DIR}/compile")
file(GLOB pages "${PROJECT_SOURCE_DIR}/README.md" "${PROJECT_SOURCE_DIR}/docs/*.md")
if(COSTATE_HAS_MPI)
  list(TRANSFORM MPI_CXX_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mpi_flags)
else()
  list(FILTER pages EXCLUDE REGEX "/processes.md$")
endif()

add_test(NAME manual.cpp COMMAND_EXPAND_LISTS COMMAND "${compile}" cpp ${pages} --
  ${CMAKE_CXX_COMPILER} "${flags}" ${mpi_flags} -DOMPI_SKIP_MPICXX -fsyntax-only)
if(COSTATE_HAS_CUDA)
  add_test(NAME manual.cuda COMMAND_EXPAND_LISTS COMMAND "${compile}" cuda ${pages} --
    ${CMAKE_CUDA_COMPILER} "${flags}" -I "${PROJECT_SOURCE_DIR}/cuda/include" -I "${NCCL_INCLUDE_DIR}"
    -x cu -arch=compute_80 -fdevice-syntax-only -ptx)
endif()

# Only GCC can be kept to one error for this.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(gcc_cases "DOUBLE_VARIABLE=write_auto_not_double")
endif()
foreach(case "MISSING_ARGUMENT=Write the dynamics as" "NOT_CONST=Write the dynamics as"
             "DOUBLE_TIME=Declare every argument" "LOSS=Write the loss as" "INDEX=Read a parameter by"
             "condition_is_a_comparison=A condition must return a real number"
             "STD_FUNCTION=functions without std::" "DECOMPOSITION=lose derivatives" ${gcc_cases})
  string(REPLACE "=" ";" case "${case}")
  list(POP_FRONT case name advice)
  add_test(NAME mistake.${name} COMMAND_EXPAND_LISTS COMMAND ${CMAKE_CXX_COMPILER} "${flags}"
    -fsyntax-only -D${name} "${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cpp")
  set_tests_properties(mistake.${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "error:[^\n]*${advice}" FAIL_REGULAR_EXPRESSION "error:.*error:")
endforeach()
# Eigen goes on to miss the members of the class that was refused.
set_property(TEST mistake.DECOMPOSITION PROPERTY FAIL_REGULAR_EXPRESSION)
