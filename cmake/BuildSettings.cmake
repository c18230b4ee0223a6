# Flags for what this project compiles itself. None of them reaches a user of the library.

include(CheckCXXCompilerFlag)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

add_library(costate_build_settings INTERFACE)

set(flags -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
if(COSTATE_WARNINGS_AS_ERRORS)
  list(APPEND flags -Werror)
endif()
check_cxx_compiler_flag(-march=native COSTATE_HAS_MARCH_NATIVE)
if(COSTATE_NATIVE AND COSTATE_HAS_MARCH_NATIVE)
  list(APPEND flags -march=native)
endif()
if(COSTATE_SANITIZE)
  list(APPEND flags -fsanitize=${COSTATE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(costate_build_settings INTERFACE -fsanitize=${COSTATE_SANITIZE})
endif()
target_compile_options(costate_build_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
