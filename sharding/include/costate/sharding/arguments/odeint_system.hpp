#pragma once

#include <costate/sharding/calls/problem.hpp>
#include <costate/sharding/tiles/host_memory.hpp>

#include <memory>
#include <vector>

namespace costate {

/// Dynamics as Boost.Odeint calls them: `system(x, dxdt, t)`, for one row. It keeps the values that
/// the parameters have when it is made. A copy has memory of its own, so each thread can take one.
template <class T, class F>
class OdeintSystem {
  static_assert(!detail::traits_of<F>().piecewise && !detail::traits_of<F>().lock_step,
                "Odeint knows neither of a System's discontinuities nor of other rows");

 public:
  OdeintSystem(const F& dynamics, const Parameters<T>& parameters, std::vector<T> context = {})
      : dynamics_(dynamics), context_(std::move(context)) {
    detail::require(detail::parts_of(dynamics).dropout.units == 0,
                    "OdeintSystem: the network has dropout. Pass the one without.");
    auto values = std::make_shared<detail::Snapshot<T>>();
    values->take(parameters, "OdeintSystem");
    values_ = std::move(values);
    if constexpr (detail::traits_of<F>().stacked) {
      auto plan = std::make_shared<detail::LayerPlan<T>>(*values_, /*refines=*/false);
      stack_.shape =
          detail::Access::inner(detail::network_in(dynamics))
              .template plan_dynamics<detail::CpuTeam, false>(*plan, lanes, false, "OdeintSystem");
      detail::HostMemory memory(0, 1, lanes);
      stack_.weights = plan->bind(memory, values_->values.data());
      plan_ = std::move(plan);
    }
  }

  /// The states are anything with `size()` and `operator[]`.
  template <class State, class Slope>
  void operator()(const State& x, Slope& dxdt, double t) {
    const auto size = static_cast<int>(x.size());
    const auto field = detail::field_for<T, false>(dynamics_, *values_->layout, size,
                                                   static_cast<int>(context_.size()), lanes,
                                                   "OdeintSystem", 0, false, &stack_);
    const Row row = lay_out(field.sizes());
    using Place = decltype(x.size());
    for (int lane = 0; lane < lanes; ++lane) {
      row.stage.t(0, lane) = t;
      row.stage.active(0, lane) = lane == 0 ? 1 : 0;
      row.setting.outcomes[lane] = detail::Outcome();
      row.setting.outcomes[lane].live = lane == 0;
      for (int i = 0; i < size; ++i)
        row.stage.y(i, lane) = static_cast<T>(x[static_cast<Place>(i)]);
      for (std::size_t i = 0; i < context_.size(); ++i)
        row.setting.context(static_cast<int>(i), lane) = context_[i];
    }
    detail::ProductState products;
    field.evaluate(detail::CpuTeam(lanes, products), row.setting, row.stage, row.slope);
    const detail::Outcome& outcome = row.setting.outcomes[0];
    detail::Failure{!outcome.live, 0, outcome}.throw_if_occurred("OdeintSystem");
    for (int i = 0; i < size; ++i)
      dxdt[static_cast<Place>(i)] =
          static_cast<std::remove_reference_t<decltype(dxdt[0])>>(row.slope(i, 0));
  }

 private:
  static constexpr int lanes = detail::Pack<T>::width;

  struct alignas(detail::Arena::alignment) Line {
    std::byte bytes[detail::Arena::alignment];
  };

  struct Row {
    detail::Setting<T> setting;
    detail::Stage<T> stage;
    detail::Tile<T> slope;

    Row(detail::Arena& arena, const detail::FieldSizes& sizes, detail::ParameterView<T> parameters)
        : setting{parameters, arena.tile<T>(sizes.context), arena.per_row<detail::Outcome>(),
                  arena.tile<T>(parameters.blocks), arena.tile<T>(sizes.scratch)},
          stage{arena.row_values<double>(), arena.tile<T>(sizes.state), arena.row_values<T>(),
                arena.tile<T>(sizes.tape)},
          slope(arena.tile<T>(sizes.state)) {}
  };

  Row lay_out(const detail::FieldSizes& sizes) {
    detail::Arena counting = detail::Arena::measuring(lanes);
    static_cast<void>(Row(counting, sizes, values_->view()));
    memory_.resize(counting.used().main / sizeof(Line));
    detail::Arena arena(memory_.data()->bytes, lanes);
    const Row row(arena, sizes, values_->view());
    arena.lift_red_zones();
    return row;
  }

  F dynamics_;
  std::vector<T> context_;
  std::shared_ptr<const detail::Snapshot<T>> values_;
  std::shared_ptr<const void> plan_;  // What `stack_` points to.
  detail::PlacedStack<T> stack_;
  std::vector<Line> memory_;
};

}  // namespace costate
