#pragma once

#include <costate/models/flows/flow_chains.hpp>
#include <costate/models/flows/flow_options.hpp>
#include <costate/sharding/calls/job.hpp>

namespace costate::detail {

inline FlowTerms flow_terms(const FlowOptions& options, bool differentiable) {
  return {
      .hutchinson = options.trace == Trace::hutchinson,
      .penalties = differentiable && (options.kinetic_weight != 0 || options.jacobian_weight != 0),
      .differentiable = differentiable,
      .has_trace = !differentiable || options.objective != FlowObjective::matching};
}

/// What decides the tiles of a batch, whichever call it is for.
template <class T>
Workload batch_workload(const Flow<T>& flow, FlowObjective objective) {
  const Workload own = Access::workload(flow);
  if (objective == FlowObjective::likelihood || flow.is_for_images()) return own;
  // One evaluation is so cheap that adding up a tile's gradient would outweigh it with fewer rows.
  return Workload{.cpu_tile_rows = 128}.in<T>({.streamed = true});
}

template <class T>
Workload flow_workload(const Flow<T>& flow, FlowTerms terms) {
  Workload workload =
      batch_workload(flow, terms.has_trace ? FlowObjective::likelihood : FlowObjective::matching);
  workload.parts = FlowField<T>::parts_for(flow.features(), terms);
  workload.differentiable = terms.differentiable;
  return workload;
}

/// The checked arguments of one call on a flow.
template <class T, class Chain>
class FlowJob {
 public:
  using Scalar = T;
  static constexpr Traits traits = Chain::traits;

  Call<T> call;

 protected:
  /// Takes the flow's values into `values`, which must outlive the job. The flow's transform has
  /// been applied to a data set already. Other rows wait for `transform_rows` or `take_rows`.
  FlowJob(const char* name, const Flow<T>& flow, Snapshot<T>& values, const BatchSource& batch,
          const FlowOptions& options, Random noise, bool differentiable)
      : call(name, values, options.solver, batch.rows.rows, Access::workload(flow)),
        flow_(flow),
        batch_(batch),
        options_(options),
        noise_(noise),
        terms_(flow_terms(options, differentiable)) {
    values.take(flow.parameters(), name);
    check(name, batch.rows.rows, batch.replicas.empty() ? batch.rows.columns : flow.columns());
    if (!terms_.has_trace) {
      require_matching(name);
    } else if (differentiable) {
      require_continuous_trace(name);
    }
    if (flow.is_for_images()) {
      const FlowConfig config = flow.config();
      call.particulars.add_each(config.activation, config.image.alpha, config.image.levels);
    }
    call.workload = flow_workload(flow, terms_);
    grade_steps();
    call.particulars.add_each(options.kinetic_weight, options.jacobian_weight, options.trace,
                              noise.uniform(0), terms_.has_trace,
                              Access::inner(flow).blocks[0].network.layers[0].activation);
    call.particulars.add(std::bit_cast<double>(transform().fingerprint()));
    call.particulars.add_all(flow.standardization().mean);
    call.particulars.add_all(flow.standardization().scale);
  }

  [[nodiscard]] const FlowOptions& options() const { return options_; }
  [[nodiscard]] const Chain& chain() const { return chain_; }
  [[nodiscard]] const Flow<T>& flow() const { return flow_; }
  [[nodiscard]] const RowTransform& transform() const { return Access::inner(flow_).transform; }
  /// Whether the rows are the caller's own, and the flow has a transform for them.
  [[nodiscard]] bool transforms_rows() const {
    return batch_.replicas.empty() && transform().exists();
  }

  /// Fetches the caller's rows, which must have been checked.
  Matrix<double>& take_rows() {
    given_ = to_host<double>(Access::make<Rows>(batch_.rows));
    batch_.rows = storage_of(given_);
    return given_;
  }
  [[nodiscard]] Matrix<double>& given_rows() { return given_; }

  /// Has the devices read the transform of the rows that were taken.
  void transform_rows(std::optional<Random> noise = {}, Index first = 0) {
    transformed_ = TransformedRows(transform(), given_, noise, first);
    batch_.rows = storage_of(transformed_.values);
  }
  [[nodiscard]] const std::vector<Index>& rows_outside() const { return transformed_.outside; }
  [[nodiscard]] Random noise() const { return noise_; }

  template <class Memory>
  typename Chain::Task bind_flow(Memory& memory) {
    const auto whole = [&](const Vector<double>& values) {
      return memory.replicate(std::span(values.data(), static_cast<std::size_t>(values.size())));
    };
    const FlowTask<T> task{
        call.bind(memory),
        flow_.features(),
        flow_.conditions(),
        memory.describe(std::span(Access::inner(flow_).blocks)),
        memory.describe(std::span(Access::inner(flow_).norms)),
        whole(flow_.standardization().mean),
        whole(flow_.standardization().scale),
        terms_,
        options_.kinetic_weight,
        options_.jacobian_weight,
        batch_.bind(memory),
        transform().exists(),
        options_.noise == nullptr ? RowsView<const double>{} : memory.input(*options_.noise),
        noise_};
    return chain_.bind(task, flow_, call, memory);
  }

 private:
  /// A ResidualNetwork's functions of t turn at ever smaller times. A step over several such turns
  /// sees them in one stage, which the error estimate hardly weighs, so t may only double in a
  /// step.
  void grade_steps() {
    const Parameters<T>& parameters = flow_.parameters();
    double rate = 0;
    for (const ParameterBlock& block : parameters.blocks()) {
      if (block.name.ends_with(".diffeq.time.weight") && block.shape.size() == 2 &&
          block.shape[1] == 1)
        rate = std::max<double>(rate, parameters[block.handle].cwiseAbs().maxCoeff());
    }
    if (rate == 0 || call.controller.longest_step > 0) return;
    call.controller.longest_step = 2 / rate;
    call.controller.widening = 1;
  }

  void require_continuous_trace(const char* name) const {
    require(options_.solver.allow_discontinuous || !Access::inner(flow_).has_kink, name,
            ": with relu or another kink the trace jumps, and the gradient would miss how the "
            "jumps move. Use a smooth activation, such as softplus or tanh, or set "
            "allow_discontinuous. If a layer of your own is smooth, give it `static bool "
            "has_kink() { return false; }`.");
  }

  /// Only a solve gives any of these a meaning.
  void require_matching(const char* name) const {
    const FlowStructure& structure = Access::inner(flow_);
    const auto refuse = [&](bool present, const char* what, const char* remedy) {
      require(!present, name, ": flow matching cannot train ", what, ". ", remedy,
              ", or train by likelihood.");
    };
    refuse(!structure.norms.empty(), "a flow with batch norm", "Leave that out");
    refuse(std::ranges::any_of(structure.image_blocks, &ImageBlock::follows_squeeze),
           "a multiscale flow", "Use one scale, with strides");
    refuse(terms_.penalties, "with the kinetic or the Jacobian penalty",
           "Leave their weights at 0");
    refuse(options_.noise != nullptr, "with given noise", "Set noise_seed in its place");
    for (const FlowBlock& block : structure.blocks) {
      refuse(flow_.parameters().block(block.sqrt_end_time).role == Role::trained, "an end time",
             "Freeze it");
    }
  }

  void check(const char* name, Index rows, Index columns) const {
    require(columns == flow_.columns(), name, ": the data has ", columns,
            " columns, but the flow has ", flow_.features(), " features and then ",
            flow_.conditions(), " conditions.");
    require(options_.solver.rtols.empty() && options_.solver.atols.empty(), name,
            ": a flow standardizes its columns, and takes one rtol and one atol for all.");
    require(is_finite(options_.kinetic_weight + options_.jacobian_weight) &&
                options_.kinetic_weight >= 0 && options_.jacobian_weight >= 0,
            name, ": the weights of the penalties must be finite and not negative.");
    if (options_.noise == nullptr) return;
    require(terms_.hutchinson, name, ": noise was given, but the trace is exact.");
    require(options_.noise->rows() == rows && options_.noise->cols() == flow_.features(), name,
            ": the noise is ", options_.noise->rows(), " x ", options_.noise->cols(),
            ", but the data has ", rows, " rows of ", flow_.features(), " features.");
  }

  const Flow<T>& flow_;
  BatchSource batch_;
  Matrix<double> given_;
  TransformedRows transformed_;
  const FlowOptions& options_;
  Random noise_;
  FlowTerms terms_;
  Chain chain_;
};

}  // namespace costate::detail
