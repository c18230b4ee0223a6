#pragma once

#include <costate/matrix.hpp>
#include <costate/random.hpp>

#include <cstdint>
#include <vector>

namespace costate::program {

struct Split {
  Matrix<double> training;
  Matrix<double> validation;
};

/// Holds out a random `fraction` of the rows, up to a number that is quick to score.
Split hold_out(const Matrix<double>& data, double fraction, Random random);

/// Shuffled passes over the data. A step's batch depends on the step's number alone, so a resumed
/// run sees the batches that it would have seen.
class Batches {
 public:
  Batches(const Matrix<double>& data, Index batch_size, Random random);

  const Matrix<double>& at(std::int64_t step);

 private:
  const Matrix<double>& data_;
  Random random_;
  Matrix<double> batch_;
  std::vector<Index> order_;
  std::int64_t epoch_ = -1;
};

}  // namespace costate::program
