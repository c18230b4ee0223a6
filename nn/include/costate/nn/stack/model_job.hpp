#pragma once

// The host's side of a call on a model. The types of its layers and loss are hidden from here on.

#include <costate/nn/model_gradient.hpp>
#include <costate/nn/stack/layer_list.hpp>
#include <costate/nn/stack/model_task.hpp>
#include <costate/sharding/arguments/rows.hpp>
#include <costate/sharding/calls/job.hpp>

#include <memory>
#include <utility>
#include <vector>

namespace costate::detail {

/// A Sequential, as a job sees it.
template <class T, class SomeTeam>
struct AnyModel {
  Shape input;
  int outputs;
  LayerSummary summary;
  // A std::function would be compiled again for each model.
  const void* layers;
  Stack<T, SomeTeam> (*make_stack)(const void* layers, const PassSetting& first, int parts);
};

template <class T, class SomeTeam>
struct ModelCall {
  const char* operation;
  const Snapshot<T>* parameters;  // If null, those of `registry` as they are now.
  const Parameters<T>* registry;
  const Rows& x;
  const Options& options;
  Objective<T, SomeTeam> objective = {};
  const Matrix<T>* used_outputs = nullptr;  // Those from which the caller's cotangents come.
};

template <class T>
Workload model_workload(bool lock_step) {
  return Workload{16}.in<T>({.streamed = true, .lock_step = lock_step});
}

template <class T, class SomeTeam>
class ModelJobBase : private OwnSnapshot<T> {
 public:
  using Scalar = T;
  using Task = ModelTask<T, SomeTeam>;

  Call<T> call;

  ModelJobBase(const ModelCall<T, SomeTeam>& given, const AnyModel<T, SomeTeam>& model,
               bool training, bool lock_step)
      : call(given.operation, this->values, given.options, given.x.rows(),
             model_workload<T>(lock_step)),
        given_(given),
        model_(model),
        training_(training) {
    if (given.parameters != nullptr) {
      if (given.parameters->source) given.parameters->require_unchanged(given.operation);
      this->values = *given.parameters;
    } else {
      this->values.take(*given.registry, given.operation);
    }
    check_arguments();
    check_blocks();
    results_.resize(given.x.rows(), differentiable() ? size_of(model.input) : model.outputs);
    call.particulars.add_each(training, given.objective.penalises_gradient, results_.cols());
    if (!differentiable()) return;
    take_targets();
    unprepared_ = this->values.values;
    call.follow_decay = true;
    call.sums = {this->values.layout->size, 1};
    if (model.summary.has_ode)
      call.adjoint.strategy = discrete_only(given.options, "an OdeBlock", given.operation);
  }

  template <class Memory>
  Task bind(Memory& memory) {
    if (!stack_) {
      const PassSetting first{{model_.input, {}, training_, differentiable()}, {memory.lanes()}};
      stack_ = std::make_unique<Stack<T, SomeTeam>>(
          model_.make_stack(model_.layers, first, given_.objective.penalises_gradient ? 2 : 1));
      derived_.resize(static_cast<std::size_t>(stack_->derived_size()));
      stack_->prepare({this->values.values.data(), derived_.data()});
    }
    const TaskBase<T> base = refined(call.bind(memory));
    return {base,
            stack_.get(),
            memory.replicate(std::span<const T>(derived_)),
            size_of(model_.input),
            model_.outputs,
            memory.input(Access::inner(given_.x)),
            targets_.size() > 0 ? memory.input(targets_) : RowsView<const double>{},
            output_to(memory, results_),
            given_.objective,
            base.refinement.refines && given_.used_outputs != nullptr
                ? memory.input(*given_.used_outputs)
                : RowsView<const T>{}};
  }

  /// Without a loss, the model's output is left in `input`.
  ModelGradient<T> finish(const double* totals, const Tiling& tiling) {
    stack_->check_batch(tiling.batch_rows);
    ModelGradient<T> result;
    result.input = std::move(results_);
    if (!differentiable()) return result;
    require(tiling.batch_rows > 0, call.operation, ": the batch has no rows.");
    const auto rows = static_cast<double>(tiling.batch_rows);
    const double scale = given_.objective.averages ? 1 / rows : 1;
    std::vector<double> sums(totals, totals + call.sums.gradient);
    stack_->conclude({unprepared_.data(), sums.data(), rows, result.edit_next_state()});
    result.assign(this->values.layout, sums.data(), scale, call.operation);
    result.loss = scale * totals[call.sums.gradient];
    result.input *= static_cast<T>(scale);
    return result;
  }

 private:
  [[nodiscard]] bool differentiable() const { return given_.objective.seed != nullptr; }

  /// Only an OdeBlock can be solved again. With a kink in it, even the first solve is tighter: a
  /// step's estimate sees little of a kink inside it, but the discrete adjoint suffers it fully.
  [[nodiscard]] TaskBase<T> refined(TaskBase<T> task) const {
    constexpr int kink_margin = 30;
    if (!model_.summary.has_ode) task.refinement.refines = false;
    if (task.refinement.refines && model_.summary.ode_has_kink && differentiable()) {
      task.solver.tolerances.usual.rtol /= kink_margin;  // What steps are held to, in T.
      task.refinement.rtol /= kink_margin;               // What is reported, in double.
    }
    return task;
  }

  void check_arguments() const {
    const Options& options = given_.options;
    require(given_.x.cols() == size_of(model_.input), call.operation, ": the rows have ",
            given_.x.cols(), " columns, but the model takes ", shape_text(model_.input), ".");
    require(!options.keep_good_rows && options.rtols.empty() && options.atols.empty(),
            call.operation,
            ": a model takes neither keep_good_rows, nor a tolerance for each column.");
    require(
        !given_.objective.penalises_gradient || !model_.summary.ode_has_kink || options.steps > 0 ||
            options.allow_discontinuous,
        call.operation,
        ": a ReLU in an OdeBlock makes the slope of the dynamics jump, and the penalty's "
        "gradient would miss how that moves. So may a layer of your own; if it is smooth, give it "
        "`static bool has_kink() { return false; }`. Otherwise use a smooth activation or fixed "
        "steps, or set allow_discontinuous.");
  }

  void check_blocks() const {
    const Layout& layout = *this->values.layout;
    std::vector<int> readers(layout.blocks.size());
    for (const std::vector<Param>& handles : model_.summary.handles) {
      for (const Param handle : handles)
        ++readers[static_cast<std::size_t>(layout.at(handle, call.operation).handle.block)];
    }
    const auto readers_of = [&](Param handle) {
      return readers[static_cast<std::size_t>(handle.block)];
    };
    for (const std::vector<Param>& handles : model_.summary.handles) {
      const auto is_state = [&](Param handle) {
        return layout.at(handle, call.operation).role == Role::state;
      };
      if (std::ranges::none_of(handles, is_state)) continue;
      for (const Param handle : handles) {
        require(readers_of(handle) == 1, call.operation, ": '",
                layout.at(handle, call.operation).name,
                "' belongs to a layer with state, so no other layer can share it.");
      }
    }
    for (const ParameterBlock& block : layout.blocks) {
      require(!differentiable() || given_.options.allow_unread || block.role != Role::trained ||
                  readers_of(block.handle) > 0,
              call.operation, ": no layer lists parameter '", block.name,
              "' among its handles, so its gradient would be zero. Give each model Parameters of "
              "its own, "
              "freeze the block, or set allow_unread.");
    }
  }

  void take_targets() {
    const Objective<T, SomeTeam>& objective = given_.objective;
    targets_ = to_host<double>(*objective.targets);
    require(targets_.rows() == given_.x.rows(), call.operation, ": there are ", given_.x.rows(),
            " rows, but ", targets_.rows(),
            objective.averages ? " of targets." : " of cotangents.");
    if (objective.check != nullptr) objective.check(objective.loss, model_.outputs, targets_);
  }

  const ModelCall<T, SomeTeam>& given_;
  const AnyModel<T, SomeTeam>& model_;
  bool training_;
  Vector<T> unprepared_;
  Matrix<double> targets_;
  Matrix<T> results_;
  std::unique_ptr<Stack<T, SomeTeam>> stack_;
  std::vector<T> derived_;
};

/// An engine is compiled for lock-step or without it. The rest of the job is compiled once.
template <class T, class SomeTeam, bool LockStep>
struct ModelJob : ModelJobBase<T, SomeTeam> {
  static constexpr Traits traits{.streamed = true, .lock_step = LockStep};

  ModelJob(const ModelCall<T, SomeTeam>& given, const AnyModel<T, SomeTeam>& model, bool training)
      : ModelJobBase<T, SomeTeam>(given, model, training, LockStep) {}
};

}  // namespace costate::detail
