#pragma once

// A continuous normalizing flow: what it is made of. density.hpp evaluates it, and trainer.hpp
// trains it.

#include <costate/models/flows/flow_task.hpp>
#include <costate/models/flows/image_plan.hpp>
#include <costate/models/flows/transform.hpp>
#include <costate/nn/mlp.hpp>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace costate {
namespace detail {

/// What the calls on a flow read of it, besides its parameters.
struct FlowStructure {
  std::vector<FlowBlock> blocks;
  std::vector<MovingNormBlocks> norms;  // None, or one more than there are blocks.
  std::vector<ImageBlock> image_blocks;
  std::vector<Network> networks;  // One for each block, unless they are Mlps.
  RowTransform transform;
  bool has_own_networks = false;  // The caller made them.
  bool pixel_major = false;
  bool has_kink = false;  // Whether the slope of its dynamics jumps, and with it their trace.
};

struct SameNetworks {};

}  // namespace detail

/// The map (x - mean) / scale that comes after any Transform, and before the ODE blocks. It is
/// applied in double, so a column of large, close numbers loses nothing to a float flow.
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
  /// Makes the dynamics of one block. It registers them in `parameters`, under names that begin
  /// with `name`, for rows of this `shape`.
  using MakeNetwork = std::function<Network(Parameters<T>& parameters, const std::string& name,
                                            const Shape& shape)>;

  /// With `make_network`, the configuration's `hidden`, `layer_type`, `activation`, `seed` and
  /// `image.strides` are not used.
  explicit Flow(FlowConfig config, const MakeNetwork& make_network = {})
      : config_(std::move(config)) {
    if (make_network) {
      costate_inner_.has_own_networks = true;
      config_.hidden = config_.image.strides = {};
      config_.layer_type = LayerType::plain;
      config_.activation = Activation::identity;
    }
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
    is_for_images() ? add_image_chain(make_network) : add_table_chain(make_network);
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
    detail::require(block >= 0 && block < std::ssize(mlps_), "Flow::network: there is no block ",
                    block, " of dense layers.");
    return mlps_[static_cast<std::size_t>(block)];
  }
  [[nodiscard]] const Parameters<T>& parameters() const { return parameters_; }
  Parameters<T>& parameters() { return parameters_; }

  [[nodiscard]] const Transform& transform() const { return costate_inner_.transform.parts(); }
  void set_transform(Transform value) {
    detail::require(!is_for_images() || value.columns.empty(),
                    "Flow: an image flow maps its pixels by their levels, and has no transform.");
    costate_inner_.transform = {std::move(value), features(), conditions()};
  }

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
    Flow<U> result =
        costate_inner_.has_own_networks ? Flow<U>(*this, detail::SameNetworks{}) : Flow<U>(config_);
    result.set_transform(transform());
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

  template <class>
  friend class Flow;

  /// A layer knows its blocks by their places, so `other`'s networks serve any registry that is
  /// laid out like its own.
  template <class U>
  Flow(const Flow<U>& other, detail::SameNetworks /*tag*/)
      : config_(other.config_),
        costate_inner_(other.costate_inner_),
        cpu_tile_rows_(other.cpu_tile_rows_) {
    for (const ParameterBlock& block : other.parameters_.blocks())
      parameters_.add(block.name, block.shape, other.parameters_[block.handle], block.role);
    const auto adopt = [&](Param& handle) {
      handle = parameters_.blocks()[static_cast<std::size_t>(handle.block)].handle;
    };
    for (detail::FlowBlock& block : costate_inner_.blocks) adopt(block.sqrt_end_time);
    for (detail::MovingNormBlocks& norm : costate_inner_.norms) {
      for (Param* handle : {&norm.weight, &norm.bias, &norm.mean, &norm.variance}) adopt(*handle);
    }
  }

  [[nodiscard]] detail::Workload workload() const {
    if (!mlps_.empty()) {
      return detail::Workload{.cpu_tile_rows = cpu_tile_rows_,
                              .matrices = matrices_,
                              .chain_depth = costate_inner_.blocks[0].network.depth}
          .in<T>(detail::traits_of<Mlp>());
    }
    if (!is_for_images())
      return detail::Workload{cpu_tile_rows_}.in<T>(detail::traits_of<Network>());
    // In the pixel-major layout one image fills a CPU's lanes, and a few fill a GPU.
    const bool few = costate_inner_.pixel_major;
    return detail::Workload{.cpu_tile_rows = few ? 1 : cpu_tile_rows_,
                            .gpu_tile_rows = few ? 16 : 32}
        .in<T>({.streamed = true});
  }

  [[nodiscard]] std::string next_name() const {
    return detail::message("chain.", costate_inner_.blocks.size() + costate_inner_.norms.size(),
                           ".");
  }

  Param add_end_time(const std::string& name) {
    return parameters_.add(name + "sqrt_end_time", sqrt(config_.end_time),
                           config_.train_end_time ? Role::trained : Role::frozen);
  }

  void add_image_chain(const MakeNetwork& make_network) {
    costate_inner_.image_blocks = detail::plan_image_blocks(config_);
    costate_inner_.pixel_major = true;
    for (const detail::ImageBlock& block : costate_inner_.image_blocks) {
      const auto usual = [&](Parameters<T>& parameters, const std::string& /*name*/,
                             const Shape& /*shape*/) {
        return detail::image_network(parameters, config_, block);
      };
      add_network(block.name, block.shape, make_network ? make_network : usual);
      const detail::LayerSummary& summary =
          detail::Access::inner(costate_inner_.networks.back()).summary;
      if (summary.planar_layers < summary.layers) costate_inner_.pixel_major = false;
    }
  }

  void add_table_chain(const MakeNetwork& make_network) {
    if (config_.batch_norm) add_norm();
    for (int block = 0; block < config_.blocks; ++block) {
      make_network ? add_network(next_name(), {features()}, make_network) : add_mlp(next_name());
      if (config_.batch_norm) add_norm();
    }
  }

  void add_mlp(const std::string& name) {
    MlpConfig shape{{columns()}, config_.layer_type, config_.activation, config_.seed};
    shape.sizes.insert(shape.sizes.end(), config_.hidden.begin(), config_.hidden.end());
    shape.sizes.push_back(features());
    const Param sqrt_end_time = add_end_time(name);
    const auto& layers =
        detail::Access::inner(mlps_.emplace_back(parameters_, name + "odefunc.diffeq", shape));
    costate_inner_.blocks.push_back({layers.shape, sqrt_end_time});
    cpu_tile_rows_ = layers.workload().cpu_tile_rows;
    matrices_.insert(matrices_.end(), layers.matrices.begin(), layers.matrices.end());
  }

  void add_network(const std::string& name, const Shape& shape, const MakeNetwork& make_network) {
    costate_inner_.blocks.push_back({{}, add_end_time(name)});
    const std::size_t first = parameters_.blocks().size();
    const auto& layers = detail::Access::inner(costate_inner_.networks.emplace_back(
        make_network(parameters_, name + "odefunc.diffeq", shape)));
    layers.summary.require_dynamics("Flow");
    detail::Snapshot<T> now;
    now.take(parameters_, "Flow");
    layers.summary.check_blocks(*now.layout, "Flow");
    for (const ParameterBlock& block : std::span(parameters_.blocks()).subspan(first)) {
      detail::require(std::ranges::count(layers.blocks, block.handle.block, &Param::block) > 0,
                      "Flow: no layer lists parameter '", block.name,
                      "' among its handles, so its gradient would be zero.");
    }
    const int size = size_of(shape);
    detail::require(layers.outputs() == size && layers.inputs() == size + conditions() &&
                        (layers.summary.context == 0 || size_of(layers.input) == size),
                    "Flow: the network maps ", detail::shape_text(layers.input), " and ",
                    layers.summary.context, " columns of context to ",
                    detail::shape_text(layers.output), ", but the block has ",
                    detail::shape_text(shape), " and ", conditions(),
                    " conditions. Take those after the features, or with a Context layer.");
    if (is_for_images() && (layers.input != shape || layers.output != shape))
      costate_inner_.pixel_major = false;
    costate_inner_.has_kink = costate_inner_.has_kink || layers.summary.has_kink;
    cpu_tile_rows_ = std::max(cpu_tile_rows_, layers.workload().cpu_tile_rows);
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
  std::vector<Mlp> mlps_;
  detail::FlowStructure costate_inner_;
  std::vector<detail::MatrixPlace> matrices_;
  int cpu_tile_rows_ = 0;
  Standardization standardization_;
};

}  // namespace costate
