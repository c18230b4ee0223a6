find_package(benchmark REQUIRED)

foreach(name flows products scaling)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name}
    PRIVATE costate_devices costate_processor_check benchmark::benchmark)
endforeach()

find_package(Boost 1.74 REQUIRED CONFIG)
foreach(name memory work_precision)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE costate_solves costate_plot Boost::headers)
  endforeach()
# It counts and does not time.
target_compile_options(bench_work_precision PRIVATE -Og)
if(COSTATE_BUILD_TESTS)
  add_test(NAME bench.work_precision COMMAND bench_work_precision)
endif()
