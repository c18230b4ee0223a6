# Flags for what this project compiles itself. None of them reaches a user of the library.

include(CheckCXXCompilerFlag)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

add_library(costate_build_settings INTERFACE)

# These go to nvcc's host compiler too. Eigen's alignment follows the processor, and must agree.
set(host_flags "")
check_cxx_compiler_flag(-march=native COSTATE_HAS_MARCH_NATIVE)
if(COSTATE_PROCESSOR)
  list(APPEND host_flags -march=${COSTATE_PROCESSOR})
elseif(COSTATE_NATIVE AND COSTATE_HAS_MARCH_NATIVE)
  list(APPEND host_flags -march=native)
endif()
# Before 12.3, GCC warns about its own AVX-512 intrinsics (its bug 105593).
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12.3)
  list(APPEND host_flags -Wno-maybe-uninitialized -Wno-uninitialized)
endif()
# GCC would collect its garbage from 128 MiB on, which takes a twentieth of the time.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND host_flags --param=ggc-min-heapsize=1048576)
endif()
list(TRANSFORM host_flags PREPEND -Xcompiler= OUTPUT_VARIABLE COSTATE_HOST_FLAGS_FOR_NVCC)

set(flags -Wall -Wextra -Wpedantic -Wshadow -Wconversion ${host_flags})
if(COSTATE_WARNINGS_AS_ERRORS)
  list(APPEND flags -Werror)
endif()
if(COSTATE_SANITIZE)
  list(APPEND flags -fsanitize=${COSTATE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(costate_build_settings INTERFACE -fsanitize=${COSTATE_SANITIZE})
endif()
if(COSTATE_SANITIZE MATCHES address)
  list(APPEND flags -DCOSTATE_RED_ZONES)
endif()
target_compile_options(costate_build_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
