// g++ compiles this file and nvcc the other, and they share a registry.

#include <cstdio>

#include "halves.hpp"

int main() try {
  costate::Parameters<double> parameters;
  const SharedDecay f{parameters.add("rate", 0.5)};
  const double error = std::abs(derivative_on(costate::Cpu{1}, f, parameters) + std::exp(-0.5)) +
                       std::abs(derivative_on_gpus(f, parameters) + std::exp(-0.5));
  std::printf("off the closed form by %.1e\n", error);
  return error < 1e-4 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
