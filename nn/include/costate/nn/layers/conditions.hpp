#pragma once

// Layers that ignore their input, and give t or the row's context as a vector. They begin the
// branch of a Concat or a ScaleShift.

#include <costate/nn/duals/layer_pass.hpp>
#include <costate/nn/initial_weights.hpp>
#include <costate/nn/stack/layer_summary.hpp>

#include <algorithm>
#include <utility>
#include <vector>

namespace costate {
namespace detail {

/// sin(w t) for each frequency w, and then cos(w t). Without frequencies, t itself.
class TimeLayer : public LibraryLayer {
 public:
  explicit TimeLayer(std::vector<double> frequencies) : frequencies_(std::move(frequencies)) {
    for (const double frequency : frequencies_)
      require(is_finite(frequency), "FourierFeatures: a frequency is ", frequency, ".");
  }

  [[nodiscard]] const std::vector<double>& frequencies() const { return frequencies_; }
  [[nodiscard]] Shape output_shape(const Shape& /*input*/) const {
    return {std::max(1, 2 * count())};
  }

  template <class Builder>
  void add_to(Builder& builder) const {
    const int at = builder.plan().derive(count());
    builder.read_time(count() == 0 ? "Time" : "FourierFeatures", {});
    auto& steepness = builder.steepness();
    for (int i = 0; const double frequency : frequencies_) {
      *builder.plan().derived(at + i++) = static_cast<typename Builder::Scalar>(frequency);
      steepness.frequency = std::max(steepness.frequency, fabs(frequency));
    }
    steepness.rate = std::max(steepness.rate, count() == 0 ? 1 : steepness.frequency);
    builder.add_on_duals(OnDuals{count(), at});
  }

  // The operations of a team, which nvcc needs to be public.

  struct Encode {
    template <class V, class T>
    COSTATE_HD void operator()(TileIndex<V> at, Tile<T> y, Tile<T> t, const T* frequencies,
                               int count) const {
      const SineAndCosine<V> wave = sine_and_cosine(V(frequencies[at.feature]) * t[at]);
      y[at] = wave.sine;
      y.from(count)[at] = wave.cosine;
    }
  };

  struct AddSlope {
    template <class T>
    COSTATE_HD void operator()(auto at, Tile<T> t_bar, Tile<T> y_bar, Tile<T> y,
                               const T* frequencies, int count) const {
      for (int i = 0; i < count; ++i) {
        const auto sine = at.with_feature(i);
        const auto cosine = at.with_feature(count + i);
        t_bar[at] += frequencies[i] * (y_bar[sine] * y[cosine] - y_bar[cosine] * y[sine]);
      }
    }
  };

  struct OnDuals {
    int count;
    int derived_at;

    static PassNeeds needs(const PassSetting& /*setting*/) { return {.in_place = true}; }

    void forward(const auto& pass) const {
      pass.clear({{{}, pass.y.parts[1]}}, size_of(pass.setting.output));
      if (count == 0) return pass.for_each(1, Copy{}, pass.y.parts[0], pass.frame.t);
      pass.for_each(count, Encode{}, pass.y.parts[0], pass.frame.t, pass.derived(derived_at),
                    count);
    }
    void pull_back(const auto& pass) const {
      const auto t_bar = pass.frame.t_bar;
      if (t_bar.data != nullptr && count == 0) pass.for_each(1, Add{}, t_bar, pass.y_bar.parts[1]);
      if (t_bar.data != nullptr && count > 0)
        pass.for_each(1, AddSlope{}, t_bar, pass.y_bar.parts[1], pass.y.parts[0],
                      pass.derived(derived_at), count);
      pass.clear(pass.x_bar, size_of(pass.setting.input));
    }
  };

 private:
  [[nodiscard]] int count() const { return static_cast<int>(frequencies_.size()); }

  std::vector<double> frequencies_;
};

class ContextLayer : public LibraryLayer {
 public:
  ContextLayer(int columns, int first) : columns_(columns), first_(first) {
    require_width("Context", "columns", columns);
    require_column("Context", "first", first);
  }

  [[nodiscard]] int columns() const { return columns_; }
  [[nodiscard]] int first() const { return first_; }

  [[nodiscard]] Shape output_shape(const Shape& /*input*/) const { return {columns_}; }
  void summarise(LayerSummary& summary) const { summary.read_context(first_ + columns_); }
  void add_to(auto& builder) const { builder.add_on_duals(*this); }

  static PassNeeds needs(const PassSetting& /*setting*/) { return {.in_place = true}; }

  void forward(const auto& pass) const {
    pass.for_each(columns_, SetJet{}, pass.y, pass.context.from(first_));
  }
  void pull_back(const auto& pass) const {
    pass.for_each(columns_, AddJet{}, pass.context_bar.from(first_), pass.y_bar);
    pass.clear(pass.x_bar, size_of(pass.setting.input));
  }

 private:
  int columns_;
  int first_;
};

}  // namespace detail

/// t, as a vector of one value.
class Time final : public detail::BuiltInLayer<detail::TimeLayer> {
 public:
  Time() : BuiltInLayer(detail::TimeLayer({})) {}
};

/// sin(w t) for each of the `frequencies` w, and then cos(w t) for each.
class FourierFeatures final : public detail::BuiltInLayer<detail::TimeLayer> {
 public:
  explicit FourierFeatures(const std::vector<double>& frequencies)
      : BuiltInLayer(detail::TimeLayer(frequencies)) {
    detail::require_width("FourierFeatures", "the number of frequencies",
                          static_cast<int>(frequencies.size()));
  }
  FourierFeatures(std::initializer_list<double> frequencies)
      : FourierFeatures(std::vector<double>(frequencies)) {}
};

/// So many columns of the row's context, from column `first` on.
class Context final : public detail::BuiltInLayer<detail::ContextLayer> {
 public:
  explicit Context(int columns, int first = 0) : BuiltInLayer({columns, first}) {}
};

}  // namespace costate
