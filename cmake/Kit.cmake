# Takes the libraries from the folder COSTATE_KIT, which `make gpu-kit` fills, in place of the
# system's. Later calls of find_package find these.

enable_language(C)
list(PREPEND CMAKE_PREFIX_PATH "${COSTATE_KIT}")

foreach(package benchmark boost cli11 fmt gtest nlohmann_json zlib)
  file(CONFIGURE OUTPUT "${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/${package}-config.cmake" CONTENT "")
  file(CONFIGURE OUTPUT "${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/${package}-config-version.cmake"
       CONTENT "set(PACKAGE_VERSION_COMPATIBLE TRUE)")
endforeach()

foreach(target Boost::headers CLI11::CLI11 Eigen3::Eigen nlohmann_json::nlohmann_json)
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE "${COSTATE_KIT}/include")
endforeach()

# A library of the kit's sources that match the further arguments, with its headers in the folder `headers`.
function(costate_add_from_kit name alias headers)
  list(TRANSFORM ARGN PREPEND "${COSTATE_KIT}/")
  file(GLOB sources ${ARGN})
  list(FILTER sources EXCLUDE REGEX "benchmark_main.cc$")
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${sources})
  add_library(${alias} ALIAS ${name})
  target_include_directories(${name} SYSTEM PUBLIC "${COSTATE_KIT}/${headers}")
  target_compile_options(${name} PRIVATE -w -O1)
endfunction()

costate_add_from_kit(kit_zlib ZLIB::ZLIB zlib "zlib/*.c")
target_compile_definitions(kit_zlib PRIVATE HAVE_UNISTD_H)
costate_add_from_kit(kit_fmt fmt::fmt fmtlib/include fmtlib/src/format.cc)
costate_add_from_kit(kit_benchmark benchmark::benchmark benchmark/include "benchmark/src/*.cc")
target_compile_definitions(kit_benchmark PUBLIC BENCHMARK_STATIC_DEFINE PRIVATE HAVE_STD_REGEX)
costate_add_from_kit(kit_gtest GTest::gtest_main googletest/include
  googletest/src/gtest-all.cc googletest/src/gtest_main.cc)
target_include_directories(kit_gtest PRIVATE "${COSTATE_KIT}/googletest")
