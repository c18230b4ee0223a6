#pragma once

// What a job holds of layers that the host drives. nn/stack/stack_builder.hpp fills it in.

#include <costate/autodiff/dual.hpp>
#include <costate/registry/snapshot.hpp>
#include <costate/sharding/calls/task.hpp>
#include <costate/sharding/calls/time_weights.hpp>

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

namespace costate::detail {

/// The values that layers read on one device.
template <class T>
struct Weights {
  const T* values = nullptr;          // Laid out like the parameters.
  const T* direction = nullptr;       // Their tangents in `jvp` and `hvp`, and otherwise null.
  const Dual<T, 1>* pairs = nullptr;  // Those two side by side.
  const T* derived = nullptr;         // What layers have worked out from them on the host.
};

/// The memory that a layer needs, in features of a tile.
struct LayerSizes {
  int tape = 0;  // It begins with the output.
  int saved = 0;
  int scratch = 0;
  int probes = 0;
  int bar = 0;  // The widest cotangent.
};

/// A stack of layers as plain data. Its input is x followed by the context, counted without
/// tangents.
struct StackShape {
  const void* stack = nullptr;  // On the host.
  LayerSizes sizes;
  int x = 0;
  int context = 0;
  int y = 0;
  int y_at = -1;  // In the stack's tape, unless y is x.
  int parts = 1;
  double time_weight = 0;
  double frequency = 0;  // The highest among its features of t.
  bool pixel_major = false;
  bool notes_sharpness = false;

  /// Error control sees a feature of t only as far as it has weight, but the gradient of that
  /// weight needs it even at zero. The discrete adjoint has no steps of its own to resolve it with.
  template <class T>
  [[nodiscard]] COSTATE_HD SolverSettings<T> solver_for(const TaskBase<T>& task) const {
    constexpr double most_radians = 2.5;
    SolverSettings<T> solver = task.solver;
    Controller& controller = solver.controller;
    if (frequency == 0 || task.adjoint.strategy != Adjoint::discrete || !controller.adaptive())
      return solver;
    const double longest = larger(most_radians / frequency, controller.shortest_step);
    if (controller.longest_step == 0 || longest < controller.longest_step)
      controller.longest_step = longest;
    return solver;
  }
};

template <class T>
struct PlacedStack {
  StackShape shape;
  Weights<T> weights;

  [[nodiscard]] COSTATE_HD int inputs() const { return shape.x + shape.context; }
  [[nodiscard]] COSTATE_HD int outputs() const { return shape.y; }
};

/// The results of a call, which a layer with state completes.
template <class T>
struct Conclusion {
  double rows;
  double* sums = nullptr;  // Over the batch, laid out like the parameters. Null without a gradient.
  std::map<int, Vector<T>>* next_state = nullptr;
};

template <class T>
class LayerPlan {
 public:
  /// Lays out the solve of an OdeBlock for one tile.
  using LayOutSolve =
      std::function<void*(Arena&, const TaskBase<T>&, const TileRows&, const Weights<T>&)>;

  std::vector<std::shared_ptr<const void>> stacks;
  std::vector<std::function<void(const Conclusion<T>&)>> conclusions;
  std::vector<LayOutSolve> solves;
  /// The columns of the context that hold the lengths of sequences, and the most that each may be.
  std::vector<std::pair<int, int>> lengths;
  std::vector<TimeWeights> time_weights;  // Of all its stacks.
  /// The most features that a GPU stages for the gradient of one layer.
  int widest_factor = 0;
  /// False if the stacks are only evaluated, which spares a pass over their weights.
  bool is_solved = true;

  /// `parameters` must outlive the plan.
  LayerPlan(const Snapshot<T>& parameters, bool refines)
      : parameters_(&parameters), refines_(refines) {}

  /// Whether a row whose gradient is doubtful will be solved again.
  [[nodiscard]] bool refines() const { return refines_; }
  [[nodiscard]] const Snapshot<T>& parameters() const { return *parameters_; }
  /// What the layers will read, followed by its direction if there is one.
  [[nodiscard]] const T* values() const {
    return replaced_.size() > 0 ? replaced_.data() : parameters_->values.data();
  }
  /// The same, for a layer that reads other values than the registry holds.
  T* replace_values() {
    if (replaced_.size() == 0) replaced_ = parameters_->values;
    return replaced_.data();
  }
  /// Whether any layer reads values that were worked out while the stack was built.
  [[nodiscard]] bool has_own_values() const { return replaced_.size() > 0 || !derived_.empty(); }

  /// False if a layer has already asked to replace this block.
  bool first_to_replace(Param block) { return replaced_blocks_.insert(block.block).second; }
  /// Makes room among the derived values, and says where.
  int derive(int count) {
    derived_.resize(derived_.size() + static_cast<std::size_t>(count));
    return static_cast<int>(derived_.size()) - count;
  }
  T* derived(int at) { return derived_.data() + at; }

  /// `on_device` is the device's copy of the parameters.
  template <class Memory>
  Weights<T> bind(Memory& memory, const T* on_device) {
    const ParameterView<T> view = parameters_->view();
    const bool perturbed = view.stored > view.size;
    for (auto i = std::ssize(pairs_); perturbed && i < view.size; ++i)
      pairs_.push_back(with_tangent(values()[i], values()[view.size + i]));
    if (replaced_.size() > 0)
      on_device = memory.replicate(std::span(values(), static_cast<std::size_t>(view.stored)));
    return {on_device, perturbed ? on_device + view.size : nullptr,
            memory.replicate(std::span<const Dual<T, 1>>(pairs_)),
            memory.replicate(std::span<const T>(derived_))};
  }

  void conclude(const Conclusion<T>& results) const {
    for (const auto& conclusion : conclusions) conclusion(results);
  }

 private:
  const Snapshot<T>* parameters_;
  bool refines_;
  Vector<T> replaced_;
  std::set<int> replaced_blocks_;
  std::vector<Dual<T, 1>> pairs_;
  std::vector<T> derived_;
};

}  // namespace costate::detail
