#pragma once

// Fixed steps depend on the times alone, so they can be worked out before a solve, and serve again
// while the times stay the same.
//
// The end of a step is stage 0 of the next, so a solve is one list of points: stage s of step k is
// point k `last` + s.

#include <costate/solvers/control/controller.hpp>
#include <costate/solvers/steps/step.hpp>

#include <span>
#include <vector>

namespace costate::detail {

template <class T>
class FixedGrid {
 public:
  /// An output is the end of its step, or else its start plus h times the weighted slopes.
  struct Output {
    int step;
    bool is_end;
    T weights[Scheme<T>::few_stages];
  };

  /// The method must have few stages.
  FixedGrid(const Method<T>& method, const Controller& controller, int time_count)
      : method_(method),
        controller_(controller),
        times_(static_cast<std::size_t>(steps() * method.last + 1)),
        sizes_(static_cast<std::size_t>(steps())),
        outputs_(static_cast<std::size_t>(time_count - 1)) {}

  [[nodiscard]] const Method<T>& method() const { return method_; }
  [[nodiscard]] int steps() const { return controller_.fixed_steps; }
  [[nodiscard]] double* times() { return times_.data(); }
  [[nodiscard]] T* sizes() { return sizes_.data(); }
  /// Those after the first time.
  [[nodiscard]] std::span<const Output> outputs() const { return outputs_; }
  /// The points whose slope is needed. Only dense output needs that of the last.
  [[nodiscard]] int evaluations() const { return evaluations_; }

  /// `times` must be monotonic, and the first must differ from the last.
  void place(const double* times) {
    double values[ControllerValues<double>::count] = {};
    const auto control = ControllerValues<double>::in(values, 1);
    times_[0] = control.t = control.origin = times[0];
    control.stop = times[outputs_.size()];
    control.step = (control.stop - control.t) / steps();
    evaluations_ = steps() * method_.last;
    std::size_t j = 0;
    for (int step = 0; step < steps(); ++step) {
      const double start = control.t;
      const double end = controller_.propose(control);
      control.t = end;
      control.grid_index += 1;
      sizes()[step] = static_cast<T>(end - start);
      for (int stage = 1; stage <= method_.last; ++stage)
        this->times()[step * method_.last + stage] =
            time_at(method_.scheme->node[stage], start, end);
      for (; j < outputs_.size() && (control.step > 0 ? times[j + 1] <= end : times[j + 1] >= end);
           ++j)
        place_output(outputs_[j], step,
                     times[j + 1] == end ? 1 : (times[j + 1] - start) / (end - start));
    }
  }

 private:
  void place_output(Output& output, int step, double theta) {
    output.step = step;
    output.is_end = theta == 1;
    if (output.is_end) return;
    if (step == steps() - 1) evaluations_ = steps() * method_.last + 1;
    const DenseWeights weights(*method_.scheme, method_.stages, method_.last, theta);
    for (int stage = 0; stage < method_.stages; ++stage)
      output.weights[stage] = static_cast<T>(weights.value[stage]);
  }

  Method<T> method_;
  Controller controller_;
  std::vector<double> times_;
  std::vector<T> sizes_;
  std::vector<Output> outputs_;

  int evaluations_ = 0;
};

}  // namespace costate::detail
