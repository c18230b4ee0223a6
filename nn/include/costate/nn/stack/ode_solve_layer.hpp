#pragma once

// A solve whose dynamics are a stack, as a layer of a model. Tangents are further columns of the
// state, so they are under error control too.

#include <costate/adjoint/differentiable_solve.hpp>
#include <costate/dynamics/fields/any_field.hpp>
#include <costate/dynamics/solve/plain_solve.hpp>
#include <costate/nn/network_field.hpp>
#include <costate/nn/stack/stack_network.hpp>

namespace costate::detail {

struct SetInterval {
  COSTATE_HD void operator()(int row, Tile<double> times, int* last, double end) const {
    last[row] = 1;
    times(0, row) = 0;
    times(1, row) = end;
  }
};

/// Padding is not solved. As a copy of a real row, it suits whatever layers follow.
struct CopyFirstRow {
  template <class T>
  COSTATE_HD void operator()(int row, Tile<T> tile, int features, Tile<T> live) const {
    for (int i = 0; row > 0 && live(0, row) == 0 && i < features; ++i) tile(i, row) = tile(i, 0);
  }
};

template <class T, class SomeTeam>
class OdeSolveLayer final : public AnyLayer<T, SomeTeam> {
 public:
  OdeSolveLayer(const StackShape& dynamics, double end_time, bool differentiable,
                LayerPlan<T>& plan)
      : size_(dynamics.parts * dynamics.x),
        context_(dynamics.parts * dynamics.context),
        end_time_(end_time),
        differentiable_(differentiable),
        index_(plan.solves.size()) {
    this->sizes.tape = size_;
    plan.solves.push_back([=](Arena& arena, const TaskBase<T>& task, const TileRows& rows,
                              const Weights<T>& weights) -> void* {
      const PlacedStack<T> stack{dynamics, weights};
      if (differentiable) return lay_out<Solver<DifferentiableSolve>>(arena, stack, task, rows);
      return lay_out<Solver<PlainSolve>>(arena, stack, task, rows);
    });
  }

  void forward(SomeTeam team, const Frame<T>& frame) const override {
    if (differentiable_) return solve(team, frame, solver<DifferentiableSolve>(frame));
    solve(team, frame, solver<PlainSolve>(frame));
  }

  void pull_back(SomeTeam team, const Frame<T>& frame) const override {
    DifferentiableSolve<T, Any>& own = solver<DifferentiableSolve>(frame);
    const Cotangents<T>& bars = own.cotangents();
    fill(team, bars.outputs, size_, 0);
    copy(team, bars.outputs.from(size_), frame.bar, size_);
    own.backward(team, frame.gradient);
    copy(team, frame.bar, bars.y0, size_);
    team.template for_each<T>(context_, Add{}, frame.context_bar, bars.context);
  }

 private:
  using Any = AnyField<T, SomeTeam>;

  template <template <class, class> class Solve>
  struct Solver {
    NetworkField<T, StackNetwork<T>> field;
    Any any;
    Solve<T, Any> solve;

    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD Solver(Arena& arena, const PlacedStack<T>& stack, const TaskBase<T>& task,
                      const TileRows& rows)
        : field(stack, stack.shape.parts, stack.shape.parts * stack.shape.x,
                stack.shape.parts * stack.shape.context, stack.shape.time_weight),
          any(Any::template of<true>(field)),
          solve(arena, any, stack.shape.solver_for(task), task.adjoint,
                {task.parameters, arena.tile<T>(field.sizes().context), rows.outcomes(), {}, {}},
                2) {}
  };

  template <template <class, class> class Solve>
  [[nodiscard]] Solve<T, Any>& solver(const Frame<T>& frame) const {
    return static_cast<Solver<Solve>*>(frame.solves[index_])->solve;
  }

  void solve(SomeTeam team, const Frame<T>& frame, auto& own) const {
    const Outputs<T>& outputs = own.outputs();
    team.for_each_row(SetInterval{}, outputs.times, outputs.last, end_time_);
    copy(team, outputs.state(0), frame.x, size_);
    copy(team, own.core().setting().context, frame.context, context_);
    fill(team, outputs.state(1), size_, 0);  // For rows that fail.
    own.forward(team);
    team.for_each_row(CopyFirstRow{}, outputs.state(1), size_, frame.active);
    copy(team, frame.tape, outputs.state(1), size_);
  }

  int size_;
  int context_;
  double end_time_;
  bool differentiable_;
  std::size_t index_;
};

}  // namespace costate::detail
