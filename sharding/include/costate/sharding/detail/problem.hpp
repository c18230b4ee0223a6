#pragma once

#include <costate/adjoint/detail/batch_field.hpp>
#include <costate/adjoint/detail/row_field.hpp>
#include <costate/detail/cpu_team.hpp>
#include <costate/detail/snapshot.hpp>
#include <costate/sharding/detail/settings.hpp>
#include <costate/sharding/detail/tile_rows.hpp>
#include <costate/sharding/initial_values.hpp>

#include <utility>
#include <vector>

namespace costate::detail {

/// A model built from layers makes its own field and knows which blocks it reads.
template <class F, class T>
concept LayeredModel = requires(const F model, const Layout& layout) {
  model.template as_field<T>(layout, 1, 0);
  model.handles();
  model.tile_rows();
};

template <class F, class T>
concept DynamicsFor = LayeredModel<F, T> || BatchFunctor<F, T> || RowFunctor<F, T>;

/// Everything that defines a solve, copied so that nothing the caller does later can change it.
template <class T, class F>
struct Problem {
  static_assert(
      DynamicsFor<F, T>,
      "Dynamics must be a const functor (t, y, p, dy) or (t, y, context, p, dy) with auto "
      "arguments, an Mlp, or a class with const evaluate() and pull_back() members");

  F dynamics;
  Snapshot<T> parameters;
  InitialValues<T> initial;
  std::vector<double> times;
  Options options;
  const char* operation;

  [[nodiscard]] Index rows() const { return initial.y0.rows(); }
  [[nodiscard]] int state_size() const { return static_cast<int>(initial.y0.cols()); }
  [[nodiscard]] int context_size() const { return static_cast<int>(initial.context.cols()); }
  [[nodiscard]] int time_count() const { return static_cast<int>(times.size()); }

  [[nodiscard]] Tiling tiling() const {
    if (options.tile_rows > 0) return {rows(), options.tile_rows};
    if constexpr (LayeredModel<F, T>) {
      return {rows(), dynamics.tile_rows()};
    } else {
      return {rows(), 32};
    }
  }

  [[nodiscard]] SolverSettings checked_settings() const {
    require(state_size() > 0, operation, ": y0 has no columns. It needs a row for each sample.");
    require(initial.context.rows() == rows(), operation, ": y0 has ", rows(),
            " rows, but the context has ", initial.context.rows(), ".");
    const SolverSettings settings = solver_settings<T>(options, operation);
    check_times(times, options.steps, operation);
    require(initial.y0.cols() * std::ssize(times) < (Index{1} << 30), operation, ": ", times.size(),
            " times of ", initial.y0.cols(), " values are too many for one row. Ask for fewer.");
    return settings;
  }

  [[nodiscard]] auto field(int lanes) const {
    const Layout& layout = *parameters.layout;
    if constexpr (LayeredModel<F, T>) {
      return dynamics.template as_field<T>(layout, state_size(), context_size());
    } else if constexpr (BatchFunctor<F, T>) {
      return BatchField<T, F>(dynamics, state_size(), context_size(), layout.size, lanes);
    } else {
      require(RowField<T, F>::takes_context || context_size() == 0, operation,
              ": a context was given, but the dynamics take none. Write them as "
              "(t, y, context, p, dy).");
      return RowField<T, F>(dynamics, state_size(), context_size(), layout.size);
    }
  }

  Setting<T> make_setting(Arena& arena, const TileRows& tile) const {
    const ParameterView<T> view = parameters.view();
    return {view, arena.tile<T>(context_size()), tile.outcomes(), arena.tile<T>(view.blocks), {}};
  }

  void load(RowRange range, int lanes, const Setting<T>& setting, const Outputs<T>& outputs) const {
    load_rows(outputs.state(0), state_size(), lanes, range, initial.y0);
    load_rows(setting.context, context_size(), lanes, range, initial.context);
    for (int j = 0; j < time_count(); ++j) {
      std::fill_n(&outputs.times(j, 0), lanes, times[static_cast<std::size_t>(j)]);
    }
    std::fill_n(setting.reads.data, setting.parameters.blocks * lanes, T(0));
  }
};

template <class T, class F>
Problem<T, F> make_problem(const char* operation, const F& dynamics,
                           const Parameters<T>& parameters, InitialValues<T> initial,
                           std::vector<double> times, const Options& options) {
  Problem<T, F> problem{dynamics, {}, std::move(initial), std::move(times), options, operation};
  problem.parameters.take(parameters, operation);
  return problem;
}

}  // namespace costate::detail
