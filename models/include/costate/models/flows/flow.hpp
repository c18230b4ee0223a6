#pragma once

// A continuous normalizing flow: what it is made of. density.hpp evaluates it, and trainer.hpp
// trains it.

#include <costate/models/flows/flow_task.hpp>
#include <costate/models/flows/image_plan.hpp>
#include <costate/nn/mlp.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace costate {
namespace detail {

/// What the calls on a flow read of it, besides its parameters.
struct FlowStructure {
  std::vector<FlowBlock> blocks;
  std::vector<MovingNormBlocks> norms;  // None, or one more than there are blocks.
  std::vector<ImageBlock> image_blocks;
  bool has_kink = false;  // Whether the slope of its dynamics jumps, and with it their trace.
};

}  // namespace detail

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
    if (is_for_images()) {
      detail::check_image(config_);
      config_.features = size_of(config_.image.shape);
    }
    detail::require(config_.features >= 1, "Flow: features is ", config_.features,
                    "; set it to the number of columns in the data.");
    detail::require(config_.conditions >= 0, "Flow: conditions is ", config_.conditions,
                    "; it cannot be negative.");
    detail::require(config_.blocks >= 1 && config_.blocks <= 1000, "Flow: blocks is ",
                    config_.blocks, "; it must be from 1 to 1000.");
    detail::require(detail::is_finite(config_.end_time) && config_.end_time > 0,
                    "Flow: end_time is ", config_.end_time, "; it must be positive and finite.");
    costate_inner_.has_kink = detail::has_kink(config_.activation) && !config_.hidden.empty();
    is_for_images() ? add_image_chain() : add_dense_chain();
    standardization_ = {Vector<double>::Zero(columns()), Vector<double>::Ones(columns())};
  }

  /// The architecture, with the end time as the first block has it now.
  [[nodiscard]] FlowConfig config() const {
    FlowConfig now = config_;
    const Param root = costate_inner_.blocks[0].sqrt_end_time;
    now.end_time = parameters_[root].squaredNorm();
    now.train_end_time = parameters_.block(root).role == Role::trained;
    return now;
  }
  [[nodiscard]] bool is_for_images() const { return !config_.image.shape.empty(); }
  [[nodiscard]] int features() const { return config_.features; }
  [[nodiscard]] int conditions() const { return config_.conditions; }
  /// Of a row of data: the features, and then the conditions.
  [[nodiscard]] int columns() const { return features() + conditions(); }
  /// The dynamics of an ODE block, which take the standardized conditions as their context.
  [[nodiscard]] const Mlp& network(int block) const {
    detail::require(block >= 0 && block < std::ssize(networks_),
                    "Flow::network: there is no block ", block, " of dense layers.");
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
    detail::require(
        !is_for_images() || (value.mean.isZero(0) && value.scale.isOnes(0)),
        "Flow: an image flow maps its pixels by their levels, and is not standardized.");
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

 private:
  friend detail::Access;

  [[nodiscard]] detail::Workload workload() const {
    // One image fills a CPU's lanes, and a few fill a GPU.
    if (is_for_images()) return {1, {}, 1, sizeof(T), detail::Traits{.streamed = true}, 16};
    return detail::Workload{cpu_tile_rows_, matrices_}.in<T>(detail::traits_of<Mlp>());
  }

  [[nodiscard]] std::string next_name() const {
    return detail::message("chain.", costate_inner_.blocks.size() + costate_inner_.norms.size(),
                           ".");
  }

  Param add_end_time(const std::string& name) {
    return parameters_.add(name + "sqrt_end_time", sqrt(config_.end_time),
                           config_.train_end_time ? Role::trained : Role::frozen);
  }

  void add_image_chain() {
    costate_inner_.image_blocks = detail::plan_image_blocks(config_);
    for (detail::ImageBlock& block : costate_inner_.image_blocks) {
      costate_inner_.blocks.push_back({{}, add_end_time(block.name)});
      detail::add_image_layers(parameters_, config_, block);
    }
  }

  void add_dense_chain() {
    if (config_.batch_norm) add_norm();
    for (int block = 0; block < config_.blocks; ++block) {
      add_block();
      if (config_.batch_norm) add_norm();
    }
  }

  void add_block() {
    const std::string name = next_name();
    MlpConfig shape{{columns()}, config_.layer_type, config_.activation, config_.seed};
    shape.sizes.insert(shape.sizes.end(), config_.hidden.begin(), config_.hidden.end());
    shape.sizes.push_back(features());
    const Param sqrt_end_time = add_end_time(name);
    const Mlp& layers = networks_.emplace_back(parameters_, name + "odefunc.diffeq", shape);
    costate_inner_.blocks.push_back({detail::Access::shape(layers), sqrt_end_time});
    const detail::Workload own = detail::Access::workload(layers);
    cpu_tile_rows_ = own.cpu_tile_rows;
    matrices_.insert(matrices_.end(), own.matrices.begin(), own.matrices.end());
  }

  void add_norm() {
    const std::string name = next_name();
    const Vector<T> zeros = Vector<T>::Zero(features());
    costate_inner_.norms.push_back(
        {parameters_.add(name + "weight", zeros), parameters_.add(name + "bias", zeros),
         parameters_.add(name + "running_mean", zeros, Role::state),
         parameters_.add(name + "running_var", Vector<T>::Ones(features()), Role::state)});
  }

  FlowConfig config_;
  Parameters<T> parameters_;
  std::vector<Mlp> networks_;
  detail::FlowStructure costate_inner_;
  std::vector<detail::MatrixPlace> matrices_;
  int cpu_tile_rows_ = 0;
  Standardization standardization_;
};

}  // namespace costate
