// Scores rows one at a time from several threads, as a server would, with a stored model.
//
//   score_rows MODEL EXPECTED

#include <costate/costate.hpp>
#include <costate/models/model_file.hpp>
#include <cstdio>
#include <thread>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  const costate::FlowModel<float> model = costate::load_model<float>(argv[1]);

  const costate::TensorFile expected = costate::read_safetensors(argv[2]);
  const costate::Vector<double>& truth = expected.tensors.at("log_prob").values;
  const costate::Index row_count = truth.size();
  const Eigen::Map<const costate::Matrix<double>> rows(expected.tensors.at("x").values.data(),
                                                       row_count, 2);

  constexpr int thread_count = 3;
  const auto together = costate::log_density(costate::Cpu{2}, model.flow, rows);

  costate::Vector<double> alone = costate::Vector<double>::Zero(row_count);
  {
    std::vector<std::jthread> threads;
    threads.reserve(thread_count);
    for (int first = 0; first < thread_count; ++first) {
      threads.emplace_back([&, first] {
        // A Cpu runs one solve at a time, so each thread has its own. They share the flow.
        const costate::Cpu devices{1};
        for (int i = first; i < row_count; i += thread_count) {
          alone[i] = costate::log_density(devices, model.flow, rows.row(i))[0];
        }
      });
    }
  }

  // A row has its own steps, so its batch-mates must not change a bit of its score.
  const double error = (alone - truth).norm();
  const bool right = alone == together && error < 1e-3 &&
                     model.columns == std::vector<std::string>{"longitude", "latitude"};
  std::printf("%s: %s scores alone and in the batch, off the expected ones by %.1e\n",
              right ? "ok" : "WRONG", alone == together ? "the same" : "different", error);
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
