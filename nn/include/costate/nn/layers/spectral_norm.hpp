#pragma once

// Spectral normalisation (Miyato et al., 2018). A step of power iteration from the stored u gives
// v and then a new u, both taken as constants. The layer then uses W / sigma, sigma = u . W v, so
//
//   Wbar = (G - (G : W / sigma) u v^T) / sigma,
//
// where G is the cotangent of the weights that it used. The host does all of this, from values that
// every process has, so replicas cannot come apart. The state moves only at the optimiser's step.

#include <costate/nn/stack/layer_summary.hpp>
#include <costate/random.hpp>
#include <costate/sharding/calls/layer_plan.hpp>

#include <string>
#include <utility>
#include <vector>

namespace costate {

namespace detail {

template <class Layer>
class SpectralLayer : public LibraryLayer {
 public:
  template <class T>
  SpectralLayer(Parameters<T>& parameters, Layer layer)
      : layer_(std::move(layer)), weight_(layer_.handles()[0]) {
    const ParameterBlock block = parameters.block(weight_);
    rows_ = block.shape[static_cast<std::size_t>(layer_.output_axis())];
    run_ = weight_.size / rows_ / (layer_.output_axis() == 0 ? 1 : block.shape[0]);
    Vector<double> u(rows_);
    for (Index i = 0; i < rows_; ++i) u[i] = Random(parameters.blocks().size()).normal(i);
    Estimate estimate{u, {}};
    const Matrix<double> weight = matrix(parameters[weight_].data());
    // A model that is used before any step should be normalised too.
    for (int i = 0; i < 15; ++i) estimate = iterate(weight, estimate.u);
    u_ = parameters.add(block.name + "_u", estimate.u, Role::state);
    v_ = parameters.add(block.name + "_v", estimate.v, Role::state);
  }

  [[nodiscard]] std::vector<Param> handles() const {
    std::vector<Param> all = layer_.handles();
    all.insert(all.end(), {u_, v_});
    return all;
  }

  [[nodiscard]] const Layer& layer() const { return layer_; }
  [[nodiscard]] Shape output_shape(const Shape& input) const { return layer_.output_shape(input); }

  template <class Builder>
  void add_to(Builder& builder) const {
    require(!Builder::perturbed || !builder.setting().differentiable,
            "hvp: it cannot pass through a SpectralNorm.");
    // A call may build the same layers twice.
    if (builder.plan().first_to_replace(weight_))
      normalise(builder.plan(), builder.setting().training);
    layer_.add_to(builder);
  }

 private:
  struct Estimate {
    Vector<double> u;
    Vector<double> v;
    double sigma = 0;
  };

  /// In `jvp`, the direction W' becomes (W' - (u . W' v) W / sigma) / sigma.
  template <class T>
  void normalise(LayerPlan<T>& plan, bool training) const {
    const ParameterView<T> given = plan.parameters().view();
    const Estimate found = estimate(given.values, training);
    T* const weight = plan.replace_values() + weight_.offset;
    for (int i = 0; i < weight_.size; ++i) weight[i] = static_cast<T>(weight[i] / found.sigma);
    if (given.stored > given.size) {
      T* const direction = weight + given.size;
      const double along = found.u.dot(matrix(direction) * found.v);
      for (int i = 0; i < weight_.size; ++i)
        direction[i] = static_cast<T>((direction[i] - along * weight[i]) / found.sigma);
    }
    plan.conclusions.push_back([self = *this, found, given](const Conclusion<T>& results) {
      if (results.sums != nullptr) self.conclude(results, found, given[self.weight_]);
    });
  }

  template <class T>
  void conclude(const Conclusion<T>& results, const Estimate& found, const T* weight) const {
    const auto& [u, v, sigma] = found;
    double* const bar = results.sums + weight_.offset;
    double along = 0;
    for (int i = 0; i < weight_.size; ++i) along += bar[i] * weight[i] / sigma;
    for (Index i = 0; i < weight_.size; ++i)
      bar[i] = (bar[i] - along * u[row_of(i)] * v[column_of(i)]) / sigma;
    (*results.next_state)[u_.block] = u.template cast<T>();
    (*results.next_state)[v_.block] = v.template cast<T>();
  }

  static Estimate iterate(const Matrix<double>& weight, const Vector<double>& u) {
    const Vector<double> v = (weight.transpose() * u).normalized();
    return {(weight * v).normalized(), v};
  }

  template <class T>
  [[nodiscard]] Estimate estimate(const T* values, bool training) const {
    const auto stored = [&](Param block) -> Vector<double> {
      return Eigen::Map<const Vector<T>>(values + block.offset, block.size).template cast<double>();
    };
    const Matrix<double> weight = matrix(values + weight_.offset);
    Estimate result = training ? iterate(weight, stored(u_)) : Estimate{stored(u_), stored(v_)};
    result.sigma = result.u.dot(weight * result.v);
    require(result.sigma > 0, "SpectralNorm: u . W v is ", result.sigma,
            ". The weight is zero, or was replaced without its weight_u and weight_v.");
    return result;
  }

  // The weight as a matrix with a row for each output.
  [[nodiscard]] Index row_of(Index value) const { return value / run_ % rows_; }
  [[nodiscard]] Index column_of(Index value) const {
    return value / run_ / rows_ * run_ + value % run_;
  }

  template <class T>
  [[nodiscard]] Matrix<double> matrix(const T* weight) const {
    Matrix<double> result(rows_, weight_.size / rows_);
    for (Index i = 0; i < weight_.size; ++i) result(row_of(i), column_of(i)) = weight[i];
    return result;
  }

  Layer layer_;
  Param weight_;
  Param u_;
  Param v_;
  Index rows_ = 0;
  Index run_ = 0;  // Values of one row that lie side by side.
};

}  // namespace detail

/// Divides the weight of a Linear or a Conv2d by its largest singular value. It adds PyTorch's
/// `NAME.weight_u` and `NAME.weight_v`; the weight keeps its name.
template <class Layer>
class SpectralNorm final
    : public detail::BuiltInLayer<detail::SpectralLayer<detail::InnerOf<Layer>>> {
 public:
  template <class T>
  SpectralNorm(Parameters<T>& parameters, const Layer& layer)
      : SpectralNorm::BuiltInLayer({parameters, detail::Access::inner(layer)}) {}
};

}  // namespace costate
