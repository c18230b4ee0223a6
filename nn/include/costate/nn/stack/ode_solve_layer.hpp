#pragma once

// A solve whose dynamics are a stack, as a layer of another. With tangents the state is y and then
// y', and both are under error control.
//
// The discrete adjoint is only as good as the steps, and near rest those grow until they are
// unstable. So an adaptive solve that will be pulled back always carries a tangent: if it is given
// none, a fixed one, which is not pulled back.

#include <costate/adjoint/differentiable_solve.hpp>
#include <costate/dynamics/fields/any_field.hpp>
#include <costate/dynamics/solve/plain_solve.hpp>
#include <costate/nn/stack/stack.hpp>

#include <utility>

namespace costate::detail {

/// It adds to the gradient as it pulls back, so it serves the discrete adjoint alone, and no check
/// may pull it back again.
template <class T, class SomeTeam>
class StackField {
 public:
  static constexpr Traits traits{.skips_stability_check = true};

  PassContext<T> context;  // Of the pass in hand.

  StackField(const Stack<T, SomeTeam>& stack, int size, int parts)
      : stack_(&stack), size_(size), parts_(parts) {}

  // The tape begins with t, and the scratch with a spare feature.
  [[nodiscard]] FieldSizes sizes() const {
    return {.state = parts_ * size_,
            .tape = 1 + stack_->tape_size(),
            .scratch = 1 + stack_->scratch_size()};
  }

  void evaluate(SomeTeam team, const Setting<T>& setting, const Stage<T>& stage, Tile<T> dy) const {
    Frame<T> frame = frame_of(setting, stage);
    frame.has_tangents = parts_ == 2;
    for_each_time(team, RoundTime{}, stage.tape, stage.t);
    copy(team, stack_->input(frame).parts[0], stage.y, parts_ * size_);
    stack_->forward(team, frame);
    copy(team, dy, stack_->output(frame).parts[0], parts_ * size_);
  }

  /// t gets no cotangent.
  void pull_back(SomeTeam team, const Setting<T>& setting, const Stage<T>& stage,
                 const Pullback<T>& pullback) const {
    const Frame<T> frame = frame_of(setting, stage);
    if (clear_spoiled_rows(team, stack_->input(frame).parts[0], stack_->output(frame).parts[0],
                           parts_ * size_, stage.active, setting.scratch.only(0)))
      stack_->forward(team, frame);
    team.template for_each<T>(size_, SetJet{}, stack_->output_bar(frame),
                              frame.cotangents_in(pullback.cotangent, size_));
    stack_->pull_back(team, frame);
    fill(team, pullback.y, parts_ * size_, 0);
    team.template for_each<T>(size_, SetJet{}, frame.cotangents_in(pullback.y, size_),
                              stack_->input_bar(frame));
    if (pullback.t.data != nullptr) fill(team, pullback.t, 1, 0);
  }

  static void accumulate(const auto&... /*unused*/) {}
  static void probe(const auto&... /*unused*/) {}

 private:
  [[nodiscard]] Frame<T> frame_of(const Setting<T>& setting, const Stage<T>& stage) const {
    Frame<T> frame{context, stage.tape.from(1), setting.scratch.from(1)};
    frame.live = stage.active;
    frame.t = stage.tape.only(0);
    return frame;
  }

  const Stack<T, SomeTeam>* stack_;
  int size_;
  int parts_;
};

struct SetInterval {
  COSTATE_HD void operator()(int row, Tile<double> times, int* last, double end) const {
    last[row] = 1;
    times(0, row) = 0;
    times(1, row) = end;
  }
};

/// The sizes differ, in irrational ratios. Equal ones would be at rest under any exchange of two
/// columns, and so show nothing of it.
struct FillDirection {
  COSTATE_HD void operator()(auto at, auto tile) const {
    const double turns = 0.6180339887498949 * (at.feature + 1);
    tile[at] = static_cast<float>(hashed_sign(at.feature) * (0.5 + turns - floor(turns)));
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
  using Pass = LayerPass<T, SomeTeam>;

  OdeSolveLayer(const PassSetting& given, Stack<T, SomeTeam> dynamics, double end_time)
      : AnyLayer<T, SomeTeam>(given),
        dynamics_(std::move(dynamics)),
        size_(size_of(given.input)),
        end_time_(end_time) {
    this->needs.derived = dynamics_.derived_size();
  }

  void prepare(const Preparation<T>& values) const override { dynamics_.prepare(values); }
  void conclude(const Conclusion<T>& results) const override { dynamics_.conclude(results); }

  void* lay_out_own(Arena& arena, const TaskBase<T>& task, const TileRows& rows,
                    int parts) const override {
    if (!this->setting.differentiable) return solver<PlainSolve>(arena, task, rows, 1);
    return solver<DifferentiableSolve>(arena, task, rows,
                                       task.solver.controller.adaptive() ? 2 : parts);
  }

  void forward(const Pass& pass) const override {
    if (!this->setting.differentiable) return solve(pass, solver_of<PlainSolve>(pass));
    solve(pass, solver_of<DifferentiableSolve>(pass));
  }

  void pull_back(const Pass& pass) const override {
    DifferentiableSolve<T, Any>& own = solver_of<DifferentiableSolve>(pass);
    const Cotangents<T>& bars = own.cotangents();
    const int state = own.outputs().size;
    fill(pass.team, bars.outputs, 2 * state, 0);
    pass.for_each(size_, SetJet{}, pass.cotangents_in(bars.outputs.from(state), size_), pass.y_bar);
    own.backward(pass.team, pass.gradient);
    pass.for_each(size_, SetJet{}, pass.x_bar, pass.cotangents_in(bars.y0, size_));
  }

 private:
  using Any = AnyField<T, SomeTeam>;

  template <template <class, class> class Solve>
  struct Solver {
    StackField<T, SomeTeam> field;
    Any any;
    Solve<T, Any> solve;

    COSTATE_CALLS_HOST template <class = void>
    COSTATE_HD Solver(Arena& arena, const StackField<T, SomeTeam>& given, const TaskBase<T>& task,
                      const Setting<T>& shared)
        : field(given),
          any(Any::template of<true>(field)),
          solve(arena, any, task.solver, task.adjoint, shared, 2) {}
  };

  template <template <class, class> class Solve>
  Solver<Solve>* solver(Arena& arena, const TaskBase<T>& task, const TileRows& rows,
                        int parts) const {
    const Setting<T> shared{task.parameters, {}, rows.outcomes(), {}, {}};
    return lay_out<Solver<Solve>>(arena, StackField<T, SomeTeam>(dynamics_, size_, parts), task,
                                  shared);
  }

  template <template <class, class> class Solve>
  static Solve<T, Any>& solver_of(const Pass& pass) {
    Solver<Solve>& own = *static_cast<Solver<Solve>*>(pass.own);
    own.field.context = pass;
    return own.solve;
  }

  void solve(const Pass& pass, auto& own) const {
    const Outputs<T>& outputs = own.outputs();
    pass.team.for_each_row(SetInterval{}, outputs.times, outputs.last, end_time_);
    pass.for_each(size_, SetJet{}, pass.values_in(outputs.state(0), size_), pass.x);
    if (!pass.has_tangents)
      pass.for_each(outputs.size - size_, FillDirection{}, outputs.state(0).from(size_));
    fill(pass.team, outputs.state(1), outputs.size, 0);  // For rows that fail.
    own.forward(pass.team);
    pass.team.for_each_row(CopyFirstRow{}, outputs.state(1), outputs.size, pass.live);
    pass.for_each(size_, SetJet{}, pass.y, pass.values_in(outputs.state(1), size_));
  }

  Stack<T, SomeTeam> dynamics_;
  int size_;
  double end_time_;
};

}  // namespace costate::detail
