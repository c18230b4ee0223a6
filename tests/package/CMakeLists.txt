# A project of its own, which uses the installed library.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(costate 0.1 REQUIRED)
add_executable(consumer ../../examples/pendulum.cpp)
target_link_libraries(consumer PRIVATE costate::costate)
