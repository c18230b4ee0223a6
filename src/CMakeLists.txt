find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_path(STB_INCLUDE_DIR stb_image_write.h PATH_SUFFIXES stb REQUIRED)

# What the program shares with the tests and benchmarks.
add_library(costate_support STATIC
  instances/flows_double.cpp instances/flows_float.cpp instances/model_files.cpp
  data/batches.cpp data/csv.cpp data/npy.cpp data/table.cpp data/toys.cpp)
target_include_directories(costate_support PUBLIC .)
target_link_libraries(costate_support
  PUBLIC costate::costate costate_build_settings nlohmann_json::nlohmann_json)

add_library(costate_processor_check OBJECT processor_check.cpp)
target_link_libraries(costate_processor_check PRIVATE costate_build_settings)

add_executable(costate_program main.cpp
  commands/bench.cpp commands/check.cpp commands/progress.cpp commands/setup.cpp
  commands/train.cpp commands/use_model.cpp
  plot/axes.cpp plot/canvas.cpp plot/stb.cpp plot/text.cpp plot/training_plot.cpp)
set_target_properties(costate_program PROPERTIES OUTPUT_NAME costate)
target_compile_definitions(costate_program PRIVATE COSTATE_VERSION="${PROJECT_VERSION}")
target_include_directories(costate_program SYSTEM PRIVATE "${STB_INCLUDE_DIR}")
target_link_libraries(costate_program PRIVATE costate_support costate_processor_check CLI11::CLI11)
install(TARGETS costate_program)

# These spend their time in the library, and compile much faster this way.
set_source_files_properties(main.cpp commands/bench.cpp commands/check.cpp commands/use_model.cpp
  instances/model_files.cpp PROPERTIES COMPILE_OPTIONS -O1)
