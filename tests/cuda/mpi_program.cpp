// The program of docs/processes.md, in which the Gpus outlive MPI.

#include <costate/sharding/mpi.hpp>

#include <iostream>

#include "runtime/gpu_flows.hpp"

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  const costate::Processes world = costate::mpi_processes(MPI_COMM_WORLD);
  const costate::cuda::Gpus devices({.processes = world});

  const costate::Flow<float> flow({.features = 1, .hidden = {2}});
  const costate::Matrix<double> data = Eigen::VectorXd::LinSpaced(40, -1, 1);
  const costate::RowShare own = costate::local_rows(devices, flow, data.rows());
  const auto gradient =
      costate::loss_gradient(devices, flow, data.middleRows(own.first, own.count));
  MPI_Finalize();
  return std::abs(gradient.loss - costate::loss_gradient(costate::Cpu(1), flow, data).loss) < 1e-4
             ? 0
             : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
