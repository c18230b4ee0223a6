#pragma once

// The host's side of a call on a model. The types of its layers and loss are hidden from here on.

#include <costate/nn/calls/model_task.hpp>
#include <costate/nn/model_gradient.hpp>
#include <costate/nn/stack/model.hpp>
#include <costate/sharding/calls/job.hpp>

#include <utility>
#include <vector>

namespace costate::detail {

/// A model, as a job sees it.
template <class T, class SomeTeam>
struct AnyModel {
  const Shape& input;
  int outputs;
  const LayerSummary& summary;
  Workload workload;
  // A std::function would be compiled again for each model.
  const void* layers;
  StackShape (*plan)(const void* layers, LayerPlan<T>& plan, const PassSetting& first);

  /// `model` must outlive this.
  template <class List>
  explicit AnyModel(const ShapedLayers<List>& model)
      : input(model.input),
        outputs(model.outputs()),
        summary(model.summary),
        workload(model.workload()),
        layers(&model),
        plan([](const void* any, LayerPlan<T>& whole, const PassSetting& first) {
          const auto& own = *static_cast<const ShapedLayers<List>*>(any);
          return plan_stack<SomeTeam, Use::model>(whole, own.layers, own.summary, first);
        }) {}
};

template <class T, class SomeTeam>
struct ModelCall {
  const char* operation;
  const Snapshot<T>* parameters;  // If null, those of `registry` as they are now.
  const Parameters<T>* registry;
  PairStorage inputs;  // x and the context.
  const Options& options;
  Objective<T, SomeTeam> objective = {};
  const Matrix<T>* used_outputs = nullptr;  // Those from which the caller's cotangents come.
};

template <class T>
Workload model_workload(const Workload& own, bool lock_step) {
  return own.in<T>({.streamed = true, .lock_step = lock_step});
}

template <class T, class SomeTeam>
class ModelJobBase : private OwnSnapshot<T> {
 public:
  using Scalar = T;
  using Task = ModelTask<T, SomeTeam>;

  Call<T> call;

  ModelJobBase(const ModelCall<T, SomeTeam>& given, const AnyModel<T, SomeTeam>& model,
               bool training, bool lock_step)
      : call(given.operation, this->values, given.options, given.inputs.first->rows(),
             model_workload<T>(model.workload, lock_step)),
        given_(given),
        x_(*given.inputs.first),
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
    take_context();
    results_.resize(x_.rows(), differentiable() ? size_of(model.input) : model.outputs);
    call.particulars.add_each(training, given.objective.penalises_gradient, results_.cols());
    if (!differentiable()) return;
    take_targets();
    context_bar_.resize(x_.rows(), context_.cols());
    call.follow_decay = given.objective.penalises_gradient;
    call.sums = {this->values.layout->size, 1};
  }

  template <class Memory>
  Task bind(Memory& memory) {
    if (plain_.stack == nullptr) plan(memory.lanes());
    const TaskBase<T> base = refined(call.bind(memory));
    return {base,
            &plan_,
            plan_.bind(memory, base.parameters.values),
            plain_,
            with_tangent_,
            memory.input(Access::inner(x_)),
            memory.input(context_),
            targets_.values.size() > 0 ? memory.input(targets_.values) : RowsView<const double>{},
            targets_.masked,
            output_to(memory, results_),
            output_to(memory, context_bar_),
            given_.objective,
            base.refinement.refines && given_.used_outputs != nullptr
                ? memory.input(*given_.used_outputs)
                : RowsView<const T>{}};
  }

  /// Without a loss, the model's output is left in `input`.
  ModelGradient<T> finish(const double* totals, const Tiling& tiling) {
    const auto rows = static_cast<double>(tiling.batch_rows);
    ModelGradient<T> result;
    result.input = std::move(results_);
    if (!differentiable()) {
      plan_.conclude({rows});
      return result;
    }
    require(tiling.batch_rows > 0, call.operation, ": the batch has no rows.");
    const double scale = given_.objective.averages ? 1 / rows : 1;
    std::vector<double> sums(totals, totals + call.sums.gradient);
    plan_.conclude({rows, sums.data(), &result.edit_next_state()});
    result.assign(this->values.layout, sums.data(), scale, call.operation);
    result.loss = scale * totals[call.sums.gradient];
    result.input *= static_cast<T>(scale);
    result.context = static_cast<T>(scale) * context_bar_;
    return result;
  }

 private:
  [[nodiscard]] bool differentiable() const { return given_.objective.seed != nullptr; }

  void plan(int lanes) {
    PassSetting first{{model_.input, {}, training_, differentiable()}, {lanes}};
    plain_ = model_.plan(model_.layers, plan_, first);
    first.packing.parts = 2;
    if (given_.objective.penalises_gradient)
      with_tangent_ = model_.plan(model_.layers, plan_, first);
    call.workload.widest_factor = plan_.widest_factor;
    for (const auto& [column, steps] : plan_.lengths) {
      for (Index row = 0; row < context_.rows(); ++row) {
        const double length = context_(row, column);
        require(is_finite(length) && length >= 0 && length <= steps && length == floor(length),
                call.operation, ": the length of row ", row, ", in column ", column,
                " of the context, is ", length, "; it must be a whole number from 0 to ", steps,
                ".");
      }
    }
  }

  /// Only an OdeBlock can be solved again. With a kink in it, even the first solve is tighter: a
  /// step's estimate sees little of a kink inside it, but the discrete adjoint suffers it fully.
  [[nodiscard]] TaskBase<T> refined(TaskBase<T> task) const {
    constexpr int kink_margin = 30;
    if (!model_.summary.has_ode) task.refinement.refines = false;
    if (task.refinement.refines && model_.summary.ode_has_kink && differentiable() &&
        call.adjoint.strategy == Adjoint::discrete) {
      task.solver.tolerances.usual.rtol /= kink_margin;  // What steps are held to, in T.
      task.refinement.rtol /= kink_margin;               // What is reported, in double.
    }
    return task;
  }

  void check_arguments() const {
    const Options& options = given_.options;
    require(x_.cols() == size_of(model_.input), call.operation, ": the rows have ", x_.cols(),
            " columns, but the model takes ", shape_text(model_.input), ".");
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
    model_.summary.check_blocks(layout, call.operation);
    const std::vector<Param> read = model_.summary.blocks();
    for (const ParameterBlock& block : layout.blocks) {
      require(!differentiable() || given_.options.allow_unread || block.role != Role::trained ||
                  std::ranges::binary_search(read, block.handle.block, {}, &Param::block),
              call.operation, ": no layer lists parameter '", block.name,
              "' among its handles, so its gradient would be zero. Give each model Parameters of "
              "its own, "
              "freeze the block, or set allow_unread.");
    }
  }

  void take_context() {
    const Rows* const given = given_.inputs.second;
    context_ = given != nullptr ? to_host<T>(*given) : Matrix<T>(x_.rows(), 0);
    require(context_.rows() == x_.rows(), call.operation, ": there are ", x_.rows(), " rows, but ",
            context_.rows(), " of context.");
    require(context_.cols() == model_.summary.context, call.operation, ": the layers read ",
            model_.summary.context, " columns of context, but there are ", context_.cols(),
            ". Pass the inputs as {x, context}.");
  }

  void take_targets() {
    const Objective<T, SomeTeam>& objective = given_.objective;
    targets_ = to_host(objective.targets, call.operation);
    require(targets_.values.rows() == x_.rows(), call.operation, ": there are ", x_.rows(),
            " rows, but ", targets_.values.rows(),
            objective.averages ? " of targets." : " of cotangents.");
    objective.check(objective.loss, model_.outputs, targets_);
  }

  const ModelCall<T, SomeTeam>& given_;
  const Rows& x_;
  const AnyModel<T, SomeTeam>& model_;
  bool training_;
  Matrix<T> context_;
  HostTargets targets_;
  Matrix<T> results_;
  Matrix<T> context_bar_;
  LayerPlan<T> plan_{this->values, refinement_for<T>(given_.options).refines};
  StackShape plain_;
  StackShape with_tangent_;
};

/// An engine is compiled for lock-step or without it. The rest of the job is compiled once.
template <class T, class SomeTeam, bool LockStep>
struct ModelJob : ModelJobBase<T, SomeTeam> {
  static constexpr Traits traits{.streamed = true, .lock_step = LockStep};

  ModelJob(const ModelCall<T, SomeTeam>& given, const AnyModel<T, SomeTeam>& model, bool training)
      : ModelJobBase<T, SomeTeam>(given, model, training, LockStep) {}
};

}  // namespace costate::detail
