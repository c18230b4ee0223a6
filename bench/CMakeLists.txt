find_package(benchmark REQUIRED)

foreach(name flows products scaling)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name}
    PRIVATE costate_devices costate_processor_check benchmark::benchmark)
endforeach()

# These two count and do not time, so they need little optimising.
find_package(Boost 1.74 REQUIRED CONFIG)
foreach(name memory work_precision)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE costate_solves costate_plot Boost::headers)
  target_compile_options(bench_${name} PRIVATE -Og)
endforeach()
if(COSTATE_BUILD_TESTS)
  add_test(NAME bench.work_precision COMMAND bench_work_precision)
endif()
