# An example exits with 0 only if it reached its goal.
foreach(name pendulum spiral)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE costate::costate costate_build_settings)
  add_test(NAME example.${name} COMMAND ${name})
endforeach()
