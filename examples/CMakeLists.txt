find_package(Boost 1.74 REQUIRED CONFIG)

# An example exits with 0 only if it reached its goal. Here they share one compiled solver, to save
# time; each also builds alone.
foreach(name bouncing_ball lotka_volterra mpc odeint pendulum rate_law spiral)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE costate_solves Boost::headers)
  target_compile_options(${name} PRIVATE -Og -include runtime/solves.hpp)
  add_test(NAME example.${name} COMMAND ${name})
endforeach()

find_package(Ceres QUIET)
if(Ceres_FOUND)
  add_executable(theophylline theophylline.cpp)
  target_link_libraries(theophylline PRIVATE costate_solves Ceres::ceres)
  target_compile_options(theophylline PRIVATE -O0 -include runtime/solves.hpp)
  add_test(NAME example.theophylline COMMAND theophylline "${PROJECT_SOURCE_DIR}/data/theophylline.csv")
  # Least squares on the model's closed form gives these.
  set_tests_properties(example.theophylline PROPERTIES PASS_REGULAR_EXPRESSION
    "-2.52424, standard error 0.11035.* 0.39923, standard error 0.11754.* -3.24826, standard error 0.07439")
endif()

# These train for longer than a test should, so the tests take fewer steps.
foreach(name fashion_mnist latent_ode wgan_gp)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE costate_solves)
  target_compile_options(${name} PRIVATE -include runtime/solves.hpp)
endforeach()
add_test(NAME example.latent_ode COMMAND latent_ode 400)
add_test(NAME example.wgan_gp COMMAND wgan_gp 500)

find_package(ZLIB REQUIRED)
target_link_libraries(fashion_mnist PRIVATE ZLIB::ZLIB)
find_path(FASHION_MNIST t10k-images-idx3-ubyte.gz PATH_SUFFIXES share/datasets/fashion-mnist)
if(FASHION_MNIST)
  add_test(NAME example.fashion_mnist COMMAND fashion_mnist "${FASHION_MNIST}" 50)
endif()
