find_package(CLI11 2.1 REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Iconv REQUIRED)
find_package(ZLIB REQUIRED)

# Libraries that install-dependencies unpacked need others beside them. Only the older kind of run
# path reaches those.
foreach(folder usr/lib lib)
  set(unpacked "${PROJECT_SOURCE_DIR}/build/deps/${folder}/${CMAKE_LIBRARY_ARCHITECTURE}")
  if(EXISTS "${unpacked}")
    target_link_options(costate_build_settings INTERFACE "LINKER:--disable-new-dtags,-rpath=${unpacked}")
  endif()
endforeach()

# Ninja starts units in this order. The longest comes first, or it would run alone at the end.
add_library(costate_commands OBJECT
  commands/activity.cpp commands/bench.cpp commands/check.cpp commands/checkpoint.cpp
  commands/column_checks.cpp commands/conditions.cpp commands/files.cpp commands/held_out.cpp
  commands/images.cpp commands/inputs.cpp commands/interruption.cpp commands/map_rows.cpp
  commands/model_columns.cpp commands/outputs.cpp commands/plan.cpp commands/plot.cpp
  commands/progress.cpp commands/row_weights.cpp commands/setup.cpp commands/train.cpp
  commands/training_rows.cpp commands/training_setup.cpp commands/transforms.cpp commands/use_model.cpp
  plot/histograms.cpp plot/image_grid.cpp plot/pair_plot.cpp plot/scaling_plot.cpp plot/training_plot.cpp)

add_library(costate_solves STATIC runtime/solves.cpp)
target_include_directories(costate_solves PUBLIC .)
target_link_libraries(costate_solves PUBLIC costate::costate costate_build_settings)
target_compile_options(costate_solves PRIVATE -O1)

# What the program shares with the tests and benchmarks.
add_library(costate_files STATIC runtime/model_files.cpp
  data/array.cpp data/cells.cpp data/column_kinds.cpp data/columns.cpp data/csv.cpp data/dialect.cpp data/encoding.cpp
  data/grids.cpp data/gzip.cpp data/idx.cpp data/input.cpp data/npy.cpp data/npz.cpp data/records.cpp
  data/split.cpp data/summary.cpp data/table.cpp data/toys.cpp data/units.cpp data/writing.cpp)
target_include_directories(costate_files PUBLIC .)
target_link_libraries(costate_files
  PUBLIC costate::costate costate_build_settings nlohmann_json::nlohmann_json fmt::fmt ZLIB::ZLIB Iconv::Iconv)
find_path(ZIP_INCLUDE_DIR zip.h)
find_library(ZIP_LIBRARY zip)
if(ZIP_INCLUDE_DIR AND ZIP_LIBRARY AND NOT COSTATE_KIT)
  target_include_directories(costate_files SYSTEM PRIVATE "${ZIP_INCLUDE_DIR}")
  target_link_libraries(costate_files PRIVATE "${ZIP_LIBRARY}")
  target_compile_definitions(costate_files PRIVATE COSTATE_WITH_LIBZIP)
else()
  message(STATUS "libzip is left out: the program will refuse .npz files")
endif()

# Appends to the list `sources` a file that compiles `source` for `scalar`, with further macros set.
function(costate_add_instance sources source scalar)
  list(TRANSFORM ARGN REPLACE "(.+)" "#define COSTATE_\\1\n" OUTPUT_VARIABLE macros)
  list(JOIN macros "" macros)
  cmake_path(GET source FILENAME name)
  string(JOIN _ name ${scalar} ${ARGN} ${name})
  set(file "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  file(CONFIGURE OUTPUT "${file}"
       CONTENT "#define COSTATE_SCALAR ${scalar}\n${macros}#include \"${source}\"\n")
  set(${sources} ${${sources}} "${file}" PARENT_SCOPE)
endfunction()

foreach(scalar double float)
  costate_add_instance(flows runtime/flows.cpp ${scalar})
  if(COSTATE_GPU_TESTS_ONLY)
    foreach(part GRADIENTS DENSITIES STACKS)
      costate_add_instance(gpu_flows runtime/gpu_flows.cu ${scalar} ${part})
    endforeach()
  else()
    costate_add_instance(gpu_flows runtime/gpu_flows.cu ${scalar} GRADIENTS DENSITIES STACKS)
  endif()
endforeach()

add_library(costate_flows STATIC ${flows})
target_link_libraries(costate_flows PUBLIC costate_solves costate_files)

add_library(costate_plot STATIC plot/axes.cpp)
target_include_directories(costate_plot PUBLIC .)
target_link_libraries(costate_plot PUBLIC costate::costate costate_build_settings PRIVATE fmt::fmt)
if(COSTATE_USE_CAIRO)
  find_path(CAIRO_INCLUDE_DIR cairo.h PATH_SUFFIXES cairo)
  find_library(CAIRO_LIBRARY cairo)
  find_package(Fontconfig QUIET)
endif()
if(COSTATE_USE_CAIRO AND CAIRO_INCLUDE_DIR AND CAIRO_LIBRARY AND Fontconfig_FOUND)
  find_file(COSTATE_FONT DejaVuSans.ttf PATH_SUFFIXES share/fonts/truetype/dejavu)
  target_sources(costate_plot PRIVATE plot/canvas.cpp)
  target_include_directories(costate_plot SYSTEM PRIVATE "${CAIRO_INCLUDE_DIR}")
  target_link_libraries(costate_plot PRIVATE "${CAIRO_LIBRARY}" Fontconfig::Fontconfig)
  target_compile_definitions(costate_plot PRIVATE COSTATE_FONT="${COSTATE_FONT}")
else()
  message(STATUS "Cairo is left out: the program will refuse --plot")
  target_sources(costate_plot PRIVATE plot/no_canvas.cpp)
endif()

# For what is installed. CMake would otherwise pad its run path with an empty entry, which means the
# current folder.
set(run_path INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)

# The devices that are chosen at run time.
add_library(costate_devices STATIC runtime/gpu_loader.cpp runtime/host.cpp runtime/launch.cpp runtime/workers.cpp)
target_link_libraries(costate_devices PUBLIC costate_flows PRIVATE ${CMAKE_DL_LIBS})
if(COSTATE_HAS_CUDA)
  add_library(costate_gpu_flows OBJECT ${gpu_flows})
  target_link_libraries(costate_gpu_flows PUBLIC costate_flows costate_cuda_settings)

  # The GPU half, which a program loads when it wants GPUs. What the two share is the program's.
  add_library(costate_gpu MODULE runtime/gpu_module.cpp $<TARGET_OBJECTS:costate_gpu_flows>)
  target_include_directories(costate_gpu PRIVATE .)
  target_link_libraries(costate_gpu PRIVATE costate::cuda costate_build_settings)
  target_compile_options(costate_gpu PRIVATE -O1)
  set_target_properties(costate_gpu costate_gpu_flows PROPERTIES POSITION_INDEPENDENT_CODE ON)
  set_target_properties(costate_gpu PROPERTIES ${run_path}
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/costate")
else()
  target_compile_definitions(costate_devices PRIVATE COSTATE_WHY_NO_CUDA="${COSTATE_WHY_NO_CUDA}")
endif()

# Without a GPU or tests that need it, a program does not wait for the GPU half to compile.
function(costate_uses_devices target)
  target_link_libraries(${target} PRIVATE costate_devices)
  set_target_properties(${target} PROPERTIES ENABLE_EXPORTS ON)
  if(COSTATE_HAS_CUDA AND (COSTATE_LOCAL_GPUS OR COSTATE_BUILD_TESTS))
    add_dependencies(${target} costate_gpu)
  endif()
endfunction()

if(COSTATE_HAS_MPI)
  target_link_libraries(costate_devices PRIVATE MPI::MPI_CXX)
  target_compile_definitions(costate_devices PRIVATE COSTATE_WITH_MPI)
endif()

add_library(costate_processor_check OBJECT processor_check.cpp)
target_link_libraries(costate_processor_check PRIVATE costate_build_settings)

# It shares no large header with the commands, and so compiles beside them.
add_library(costate_command_line OBJECT commands/command_line.cpp commands/flags.cpp commands/spellings.cpp)
target_include_directories(costate_command_line PRIVATE .)
target_link_libraries(costate_command_line PRIVATE costate::costate costate_build_settings CLI11::CLI11 fmt::fmt)

target_link_libraries(costate_commands PUBLIC costate_devices costate_plot)

add_executable(costate_program main.cpp)
set_target_properties(costate_program PROPERTIES OUTPUT_NAME costate ${run_path})
costate_uses_devices(costate_program)
target_link_libraries(costate_program PRIVATE costate_commands costate_command_line costate_processor_check)

# Python's module is made of these too.
foreach(part commands command_line plot files devices flows solves)
  set_target_properties(costate_${part} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(costate_${part} PRIVATE -fno-semantic-interposition)
endforeach()

foreach(part commands command_line plot files devices)
  # These spend their time in the library, and compile much faster this way.
  target_compile_options(costate_${part} PRIVATE -O1)
  # Most of a file's time goes to the headers, so files share a pass over them.
  set_target_properties(costate_${part} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endforeach()
# Under a sanitizer, optimising these takes far longer than their tests run.
if(COSTATE_SANITIZE)
  target_compile_options(costate_files PRIVATE -O0)
  target_compile_options(costate_solves PRIVATE -Og)
endif()
