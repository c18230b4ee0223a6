#pragma once

// The Problem of a Solver. Each call checks the caller's arrays and copies them to where the bound
// tasks read them.

#include <costate/sharding/calls/problem.hpp>
#include <costate/tile/feature_team.hpp>

#include <cstring>
#include <span>
#include <utility>

namespace costate::detail {

struct RowSizes {
  int state = 0;
  int context = 0;
  /// The first included.
  int times = 2;
};

template <class T>
struct RowInputs {
  std::span<const T> y0 = {};
  std::span<const T> context = {};
  /// The channels at each knot of a System's signal, knot after knot. If it is empty, the System's
  /// own samples are used.
  std::span<const T> signal = {};
  std::span<const double> times = {};
};

/// Room for derivatives. Those that are left empty are not wanted.
template <class T>
struct RowDerivatives {
  std::span<T> y0 = {};
  std::span<T> context = {};
  std::span<T> signal = {};
  std::span<double> times = {};
  /// All blocks end to end, so that a block's begins at `handle.offset`.
  std::span<T> parameters = {};
};

inline void require_size(const char* operation, const char* name, std::size_t given, Index wanted) {
  if (std::cmp_not_equal(given, wanted)) [[unlikely]] {
    refuse({operation, ": ", name, " has ", given, " values, but the solver was made for ", wanted,
            ". Pass that many, or make a Solver for other sizes."});
  }
}

/// Compares bits. For a few values, a call of memcmp would take longer than the comparison.
template <Real T>
bool same_bits(const T* a, const T* b, int count) {
  if (count > 4) return std::memcmp(a, b, sizeof(T) * static_cast<std::size_t>(count)) == 0;
  for (int i = 0; i < count; ++i) {
    if (word_of(a[i]) != word_of(b[i])) return false;
  }
  return true;
}

/// A call of memmove would take longer too, and its wide loads would wait for narrow stores.
template <Real T>
void copy_values(T* to, const T* from, std::size_t count) {
  if (count > 4) return static_cast<void>(std::copy_n(from, count, to));
  host_unrolled<4>([&](int i) {
    if (std::cmp_less(i, count)) to[i] = from[i];
  });
}

template <class T, class F>
class KeptProblem : public Problem<T, F> {
  static constexpr const char* solve = "Solver::solve";

 public:
  RowProducts<T> products;
  Matrix<double> samples;

  KeptProblem(const F& given, const Parameters<T>& values, RowSizes sizes, const Options& chosen)
      : Problem<T, F>(with_zeros(given, values, sizes, chosen)) {
    for (const MatrixPlace& place : parts_of(this->dynamics).workload.matrices) {
      // Blocks of other Parameters would lie anywhere.
      static_cast<void>(
          this->parameters.layout->at(parts_of(this->dynamics).handles.back(), "Mlp"));
      products.add({this->parameters.values.data() + place.offset, place.rows, place.columns,
                    place.stride, 1});
    }
  }

  /// Takes the blocks that have changed. With `is_network_fixed`, those of the network must not.
  void refresh_parameters(bool is_network_fixed) {
    for (const ParameterBlock& block : blocks(solve)) {
      if (!holds(block.handle)) take(block, is_network_fixed);
    }
  }

  void require_same_parameters(const char* name) const {
    for (const ParameterBlock& block : blocks(name)) {
      if (!holds(block.handle)) this->parameters.require_unchanged(name);
    }
  }

  /// Returns whether the times have changed. `declared` are the samples of the System's signal.
  bool load(const RowInputs<T>& inputs, [[maybe_unused]] const Matrix<double>& declared) {
    require_size(solve, "y0", inputs.y0.size(), this->state_size());
    require_size(solve, "context", inputs.context.size(), this->context_size());
    require_size(solve, "times", inputs.times.size(), this->time_count());
    if (!inputs.signal.empty()) require_size(solve, "signal", inputs.signal.size(), samples.size());
    copy_values(this->initial.y0.data(), inputs.y0.data(), inputs.y0.size());
    copy_values(this->initial.context.data(), inputs.context.data(), inputs.context.size());
    if constexpr (Problem<T, F>::traits.piecewise) {
      if (inputs.signal.empty()) samples = declared;
      std::ranges::copy(inputs.signal, samples.data());
    }
    if (times_are_checked_ &&
        same_bits(inputs.times.data(), this->times.values().data(), this->time_count()))
      return false;
    take_times(inputs.times);
    return true;
  }

 private:
  static Problem<T, F> with_zeros(const F& given, const Parameters<T>& values, RowSizes sizes,
                                  const Options& chosen) {
    require(sizes.state > 0 && sizes.context >= 0 && sizes.times > 0, "Solver: the sizes are ",
            sizes.state, " for the state, ", sizes.context, " for the context and ", sizes.times,
            " for the times. Give at least 1, 0 and 1.");
    // These times stand in until the first solve, so they must lie within any grid and signal.
    double start = chosen.grid.empty() ? -largest_finite<double> : chosen.grid.front();
    if constexpr (Problem<T, F>::traits.piecewise) {
      const Declared& declared = Access::declared(given);
      require(declared.jump_blocks.empty(),
              "Solver: it lays out the jumps once, so their times cannot be a Param. Give jump_at "
              "numbers, or declare the jump with switch_when.");
      if (declared.signal && Access::inner(declared.signal->knots).values().size() > 0)
        start = std::max(start, Access::inner(declared.signal->knots).at(0, 0));
    }
    if (start == -largest_finite<double>) start = 0;
    return make_problem(
        "Solver", given, values,
        InitialValues<T>(Matrix<T>::Zero(1, sizes.state), Matrix<T>::Zero(1, sizes.context)),
        std::vector<double>(static_cast<std::size_t>(sizes.times), start), chosen);
  }

  [[nodiscard]] const std::vector<ParameterBlock>& blocks(const char* name) const {
    const Snapshot<T>& own = this->parameters;
    require(own.source->layout == own.layout, name,
            ": a block was added, frozen or thawed after the solver was made. Make a new Solver.");
    return own.layout->blocks;
  }

  [[nodiscard]] bool holds(Param handle) const {
    const Snapshot<T>& own = this->parameters;
    return same_bits(own.source->data(handle), own.values.data() + handle.offset, handle.size);
  }

  COSTATE_RARE void take(const ParameterBlock& block, bool is_network_fixed) {
    const Param handle = block.handle;
    const T* const from = this->parameters.source->data(handle);
    T* const to = this->parameters.values.data() + handle.offset;
    require(all_finite(from, handle.size), solve, ": parameter '", block.name,
            "' holds NaN or infinity.");

    require(
        !is_network_fixed || !holds_block(parts_of(this->dynamics).handles, handle), solve,
        ": parameter '", block.name,
        "' has changed, but a Conv2d, SpectralNorm or FourierFeatures prepared its values when the "
        "solver was made. Make a new Solver.");
    std::copy_n(from, handle.size, to);
    products.refresh(to, handle.size);
  }

  void take_times(std::span<const double> given) {
    times_are_checked_ = false;
    std::ranges::copy(given, this->times.values().data());
    check_times(this->times, 1, "times", this->options.steps, solve,
                parts_of(this->dynamics).can_stop);
    check_grid(this->options.grid, this->times, solve);
    if constexpr (Problem<T, F>::traits.piecewise) {
      if (const auto& signal = Access::declared(this->dynamics).signal)
        Schedule::check(*signal, this->times, 1, Access::declared(this->dynamics).channels(),
                        solve);
    }
    times_are_checked_ = true;
  }

  bool times_are_checked_ = false;
};

}  // namespace costate::detail
