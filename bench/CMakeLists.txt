find_package(benchmark REQUIRED)

foreach(name flows products)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name}
    PRIVATE costate_support costate_processor_check benchmark::benchmark)
endforeach()
