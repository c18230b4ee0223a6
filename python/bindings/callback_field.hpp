#pragma once

// Dynamics that Python evaluates. The caller's whole state is one row, so that they may couple its
// samples, and one call of autograd gives a stage's cotangents of y, t and all parameters.

#include <costate/dynamics/fields/gradient_probes.hpp>
#include <costate/sharding/arguments/dynamics.hpp>

#include <algorithm>

#include "bindings.hpp"

namespace costate::python {

/// The calls of a `costate.torch._callback.Callbacks`.
template <class T>
struct Callbacks {
  /// The cotangents of t, of y and of each block. One that is left out is zero.
  using Bars = std::vector<std::optional<Array>>;

  // Python lends it for each pass, so that no cycle of references runs through C++.
  nb::handle object;
  nb::handle owner;  // Of the solver's memory, which must outlast any tensor that refers to it.
  std::vector<Param> blocks;
  int network_values = 0;  // The first ones are the weights of layers.
  bool reads_time = true;
  mutable double largest_state = 0;  // Of all values at which smooth dynamics were evaluated.

  [[nodiscard]] nb::object view(T* values, int count) const {
    return nb::cast(nb::ndarray<T>(values, {static_cast<std::size_t>(count)}, owner),
                    nb::rv_policy::reference);
  }
};

/// Code that is not `Opaque` is known to be smooth, and is neither sampled nor watched for jumps.
template <class T, bool Opaque>
class CallbackField {
  using Setting = detail::Setting<T>;
  using Stage = detail::Stage<T>;
  using Tile = detail::Tile<T>;

 public:
  static constexpr detail::Traits traits{.user_code = true, .opaque = Opaque, .rounds_time = true};

  CallbackField(const Callbacks<T>& calls, const detail::FieldRequest& request)
      : calls_(&calls),
        state_(request.shape.state),
        parameters_(request.layout.size),
        probes_(request.layout, {0, calls.network_values}) {}

  [[nodiscard]] detail::FieldSizes sizes() const {
    return {.state = state_,
            .pullback = parameters_,
            .probes = probes_.count(),
            .probed = probes_.singles(),
            .time_epsilon = calls_->reads_time ? detail::epsilon<T> : 0};
  }

  void evaluate(auto /*team*/, const Setting& setting, const Stage& stage, Tile dy) const {
    if (stage.active(0, 0) == 0) return;
    if constexpr (!Opaque) {
      const double largest =
          Eigen::Map<const Vector<T>>(stage.y.data, state_).cwiseAbs().maxCoeff();
      calls_->largest_state = std::max(calls_->largest_state, largest);
    }
    const nb::object slope = calls_->object.attr("evaluate")(
        stage.t(0, 0), calls_->view(stage.y.data, state_), nudged(setting));
    take(nb::cast<Array>(slope), dy.data, state_);
  }

  void pull_back(auto team, const Setting& /*setting*/, const Stage& stage,
                 const detail::Pullback<T>& pullback) const {
    detail::fill(team, pullback.saved, parameters_, 0);
    if (stage.active(0, 0) == 0) return;
    const auto bars = nb::cast<typename Callbacks<T>::Bars>(
        calls_->object.attr("pull_back")(stage.t(0, 0), calls_->view(stage.y.data, state_),
                                         calls_->view(pullback.cotangent.data, state_)));
    if (pullback.t.data != nullptr) take(bars.at(0), pullback.t.data, 1);
    take(bars.at(1), pullback.y.data, state_);
    for (std::size_t i = 2; const Param block : calls_->blocks) {
      if (const auto& bar = bars.at(i++)) take(bar, pullback.saved.data + block.offset, block.size);
    }
  }

  void accumulate(auto team, const Setting& setting, const Stage& stage, Tile saved, Tile weights,
                  T* gradient) const {
    if (weights(0, 0) == 0) return;
    team.for_each_row(detail::CheckSaved{}, setting.outcomes, stage.t, saved, parameters_);
    Eigen::Map<Vector<T>>(gradient, parameters_) +=
        weights(0, 0) * Eigen::Map<const Vector<T>>(saved.data, parameters_);
  }

  void probe(auto team, const Setting& setting, const Stage& /*stage*/, Tile saved,
             Tile probes) const {
    detail::fill(team, probes, probes_.count(), 0);
    probes_.write(setting.parameters, saved.data, probes, 0);
  }

 private:
  static void take(const std::optional<Array>& from, T* to, int count) {
    from ? std::copy_n(values_of<T>(*from, count), count, to) : std::fill_n(to, count, T(0));
  }

  /// The values to use in place of the parameters' own, or None.
  [[nodiscard]] nb::object nudged(const Setting& setting) const {
    const T* const values = setting.nudged;
    if (values == nullptr || std::equal(values, values + parameters_, setting.parameters.values))
      return nb::none();
    return calls_->view(const_cast<T*>(values), parameters_);  // NOLINT(*-const-cast)
  }

  const Callbacks<T>* calls_;
  int state_;
  int parameters_;
  detail::GradientProbes probes_;
};

/// Dynamics as sharding/arguments/dynamics.hpp describes them.
template <class T, bool Opaque>
struct CallbackDynamics {
  static constexpr detail::Traits traits{.hand_written = true};

  const Callbacks<T>* calls;

  static detail::Parts parts() { return {}; }
  template <class, bool>
  [[nodiscard]] CallbackField<T, Opaque> as_field(const detail::FieldRequest& request) const {
    return {*calls, request};
  }
};

/// The condition of an event. Python gives its value and gradient, and the linear function that
/// has those carries them to any kind of number.
template <class T>
struct CallbackCondition {
  const Callbacks<T>* calls;

  auto operator()(auto t, auto y, auto p) const {
    using detail::plain_value;
    std::vector<double> state(static_cast<std::size_t>(y.size()));
    for (int i = 0; double& value : state) value = plain_value(y[i++]);
    const auto [value, bars] = nb::cast<std::pair<double, typename Callbacks<T>::Bars>>(
        calls->object.attr("condition")(plain_value(t), state));

    decltype(t) sum(value);
    const auto add_terms = [&sum](const std::optional<Array>& bar, int count, const auto& input) {
      if (!bar) return;
      const T* const slopes = values_of<T>(*bar, count);
      for (int i = 0; i < count; ++i)
        sum += static_cast<double>(slopes[i]) * (input(i) - plain_value(input(i)));
    };
    add_terms(bars.at(0), 1, [&](int /*i*/) { return t; });
    add_terms(bars.at(1), y.size(), [&](int i) { return y[i]; });
    for (std::size_t k = 2; const Param block : calls->blocks)
      add_terms(bars.at(k++), block.size, [&](int i) { return p(block, i); });
    return sum;
  }
};

}  // namespace costate::python
