#pragma once

// A continuous normalizing flow: what it is made of. density.hpp evaluates it, and trainer.hpp
// trains it.

#include <costate/models/detail/flow_task.hpp>
#include <costate/models/mlp.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace costate {

struct FlowConfig {
  int features = 0;
  /// Columns that follow the features in every row. The density is that of the features, given
  /// these.
  int conditions = 0;
  std::vector<int> hidden = {64, 64, 64};
  /// ODE blocks, one after another.
  int blocks = 1;
  LayerType layer_type = LayerType::concatsquash;
  Activation activation = Activation::tanh;
  /// Puts a moving batch norm before the first block and after each.
  bool batch_norm = false;
  /// Each block runs from t = 0, the data's side, to this time.
  double end_time = 1;
  bool train_end_time = false;
  std::uint64_t seed = 0;
};

/// The map (x - mean) / scale that comes before the flow. It is applied in double, so a column
/// of large, close numbers loses nothing to a float flow.
struct Standardization {
  Vector<double> mean;
  Vector<double> scale;

  /// The mean and standard deviation of each column.
  static Standardization of(const Eigen::Ref<const Matrix<double>>& data) {
    detail::require(data.rows() >= 2, "Standardization: it takes two rows; there are ", data.rows(),
                    ".");
    Standardization result{data.colwise().mean(), Vector<double>(data.cols())};
    for (Index i = 0; i < data.cols(); ++i) {
      result.scale[i] = (data.col(i).array() - result.mean[i]).matrix().stableNorm() /
                        sqrt(static_cast<double>(data.rows()));
      // The rounding of the mean must not pass for spread.
      if (data.col(i).minCoeff() == data.col(i).maxCoeff()) result.scale[i] = 0;
    }
    return result;
  }
};

/// Its parameters have the names of an FFJORD state dict. T is the precision of the arithmetic;
/// data and densities are double either way.
template <class T = float>
class Flow {
 public:
  explicit Flow(FlowConfig config) : config_(std::move(config)) {
    detail::require(config_.features >= 1, "Flow: features is ", config_.features,
                    "; set it to the number of columns in the data.");
    detail::require(config_.conditions >= 0, "Flow: conditions is ", config_.conditions,
                    "; it cannot be negative.");
    detail::require(config_.blocks >= 1 && config_.blocks <= 1000, "Flow: blocks is ",
                    config_.blocks, "; it must be from 1 to 1000.");
    detail::require(detail::is_finite(config_.end_time) && config_.end_time > 0,
                    "Flow: end_time is ", config_.end_time, "; it must be positive and finite.");
    if (config_.batch_norm) add_norm();
    for (int block = 0; block < config_.blocks; ++block) {
      add_block();
      if (config_.batch_norm) add_norm();
    }
    standardization_ = {Vector<double>::Zero(columns()), Vector<double>::Ones(columns())};
  }

  /// The architecture, with the end time as the first block has it now.
  [[nodiscard]] FlowConfig config() const {
    FlowConfig now = config_;
    now.end_time = parameters_[blocks_[0].sqrt_end_time].squaredNorm();
    now.train_end_time = parameters_.block(blocks_[0].sqrt_end_time).role == Role::trained;
    return now;
  }
  [[nodiscard]] int features() const { return config_.features; }
  [[nodiscard]] int conditions() const { return config_.conditions; }
  /// Of a row of data: the features, and then the conditions.
  [[nodiscard]] int columns() const { return features() + conditions(); }
  /// The dynamics of an ODE block, which take the standardized conditions as their context.
  [[nodiscard]] const Mlp& network(int block) const {
    detail::require(block >= 0 && block < config_.blocks, "Flow::network: there is no block ",
                    block, ".");
    return networks_[static_cast<std::size_t>(block)];
  }
  [[nodiscard]] const Parameters<T>& parameters() const { return parameters_; }
  Parameters<T>& parameters() { return parameters_; }

  [[nodiscard]] const Standardization& standardization() const { return standardization_; }
  void set_standardization(Standardization value) {
    detail::require(value.mean.size() == columns() && value.scale.size() == columns(),
                    "Flow: the standardization has ", value.mean.size(), " means and ",
                    value.scale.size(), " scales, but the flow has ", columns(), " columns.");
    for (Index i = 0; i < columns(); ++i) {
      detail::require(detail::is_finite(value.mean[i]) && detail::is_finite(value.scale[i]) &&
                          value.scale[i] > 0,
                      "Flow: column ", i, " has mean ", value.mean[i], " and scale ",
                      value.scale[i],
                      ". Both must be finite, and a constant column has no density.");
    }
    standardization_ = std::move(value);
  }

  /// A copy that computes in precision U.
  template <class U = T>
  [[nodiscard]] Flow<U> copy() const {
    Flow<U> result(config_);
    result.set_standardization(standardization_);
    for (const ParameterBlock& block : parameters_.blocks()) {
      const Param target = result.parameters().find(block.name);
      result.parameters().set(target, parameters_[block.handle]);
      if (block.role == Role::frozen) result.parameters().freeze(target);
      if (block.role == Role::trained) result.parameters().thaw(target);
    }
    return result;
  }

  // The rest is for the library's own use.

  [[nodiscard]] const std::vector<detail::FlowBlock>& ode_blocks() const { return blocks_; }
  /// Empty, or one more than there are blocks.
  [[nodiscard]] const std::vector<detail::MovingNormBlocks>& norms() const { return norms_; }
  [[nodiscard]] detail::Workload workload() const {
    return detail::Workload{cpu_tile_rows_, matrices_}.in<T>(Mlp::nature);
  }

 private:
  [[nodiscard]] std::string next_name() const {
    return detail::message("chain.", blocks_.size() + norms_.size(), ".");
  }

  void add_block() {
    const std::string name = next_name();
    MlpConfig shape{{columns()}, config_.layer_type, config_.activation, config_.seed};
    shape.sizes.insert(shape.sizes.end(), config_.hidden.begin(), config_.hidden.end());
    shape.sizes.push_back(features());
    const Param sqrt_end_time =
        parameters_.add(name + "sqrt_end_time", sqrt(config_.end_time),
                        config_.train_end_time ? Role::trained : Role::frozen);
    const Mlp& layers = networks_.emplace_back(parameters_, name + "odefunc.diffeq", shape);
    blocks_.push_back({layers.shape(), sqrt_end_time});
    const detail::Workload own = layers.workload();
    cpu_tile_rows_ = own.cpu_tile_rows;
    matrices_.insert(matrices_.end(), own.matrices.begin(), own.matrices.end());
  }

  void add_norm() {
    const std::string name = next_name();
    const Vector<T> zeros = Vector<T>::Zero(features());
    norms_.push_back(
        {parameters_.add(name + "weight", zeros), parameters_.add(name + "bias", zeros),
         parameters_.add(name + "running_mean", zeros, Role::state),
         parameters_.add(name + "running_var", Vector<T>::Ones(features()), Role::state)});
  }

  FlowConfig config_;
  Parameters<T> parameters_;
  std::vector<Mlp> networks_;
  std::vector<detail::FlowBlock> blocks_;
  std::vector<detail::MovingNormBlocks> norms_;
  std::vector<detail::MatrixPlace> matrices_;
  int cpu_tile_rows_ = 0;
  Standardization standardization_;
};

}  // namespace costate
