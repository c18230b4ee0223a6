#pragma once

// A network as a field. `Net` is a DenseNetwork, a StackNetwork or a ResidentNetwork. Each has
//
//   resident            the trait of its fields; if it is set, release_sums(team, gradient);
//   most_tangents       that it should carry at once;
//   parts(), tape_size(), pullback_size(), scratch_size(), probe_count();
//   input(tape)         which the caller fills before `forward`;
//   output(tape);
//   cotangent(scratch)  which holds the output's before `pull_back`, and the input's after it;
//   forward(team, values, t, tape, scratch);
//   pull_back(team, values, tape, saved, scratch, active, t_bar), which adds to any t_bar;
//   accumulate(team, values, tape, saved, scratch, weights, gradient);
//   probe(team, values, tape, saved, scratch, probes).

#include <costate/dynamics/field.hpp>
#include <costate/sharding/arguments/dynamics.hpp>

#include <vector>

namespace costate::detail {

/// network(t, [y, context]). In a tangent solve, features alternate with their tangents, which is
/// how two parts lie.
template <class T, class Net>
class NetworkField {
 public:
  static constexpr Traits traits{.weighs_time = true, .resident = Net::resident};

  /// The inputs after the first `state` features are the context. The network reads all of the
  /// row's `context`, or none.
  NetworkField(const typename Net::Description& network, int parts, int state, int context,
               double time_weight)
      : network_(network, parts),
        state_(state),
        context_(parts * network.inputs() - state),
        unread_(context - context_),
        outputs_(parts * network.outputs()),
        time_weight_(time_weight) {}

  /// The same network under another executor.
  template <class Other>
  explicit NetworkField(const NetworkField<T, Other>& other)
      : NetworkField(other.network_.shape(), other.network_.parts(), other.state_,
                     other.context_ + other.unread_, other.time_weight_) {}

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    return {.state = state_,
            .context = context_ + unread_,
            .tape = network_.tape_size(),
            .pullback = network_.pullback_size(),
            .scratch = network_.scratch_size(),
            .probes = network_.probe_count(),
            .time_epsilon = time_weight_ > 0 ? epsilon<T> : 0,
            .time_weight = time_weight_};
  }

  COSTATE_OUTLINED COSTATE_HD void evaluate(Team auto team, const Setting<T>& setting,
                                            const Stage<T>& stage, Tile<T> dy) const {
    const Tile<T> input = network_.input(stage.tape).flat();
    copy(team, input, stage.y, state_);
    copy(team, input.from(state_), setting.context, context_);
    network_.forward(team, values(setting), stage.t, stage.tape, setting.scratch);
    copy(team, dy, network_.output(stage.tape).flat(), outputs_);
  }

  COSTATE_OUTLINED COSTATE_HD void pull_back(Team auto team, const Setting<T>& setting,
                                             const Stage<T>& stage,
                                             const Pullback<T>& pullback) const {
    const Tile<T> bar = network_.cotangent(setting.scratch).flat();
    copy(team, bar, pullback.cotangent, outputs_);
    if (pullback.t.data != nullptr) fill(team, pullback.t, 1, 0);
    network_.pull_back(team, values(setting), stage.tape, pullback.saved, setting.scratch,
                       stage.active, pullback.t);
    copy(team, pullback.y, bar, state_);
    copy(team, pullback.context, bar.from(state_), context_);
    if (unread_ > 0) fill(team, pullback.context, unread_, 0);
  }

  COSTATE_OUTLINED COSTATE_HD void accumulate(Team auto team, const Setting<T>& setting,
                                              const Stage<T>& stage, Tile<T> saved, Tile<T> weights,
                                              T* gradient) const {
    network_.accumulate(team, values(setting), stage.tape, saved, setting.scratch, weights,
                        gradient);
  }

  COSTATE_OUTLINED COSTATE_HD void probe(Team auto team, const Setting<T>& setting,
                                         const Stage<T>& stage, Tile<T> saved,
                                         Tile<T> probes) const {
    network_.probe(team, values(setting), stage.tape, saved, setting.scratch, probes);
  }

  COSTATE_HD void release_sums(Team auto team, T* gradient) const {
    network_.release_sums(team, gradient);
  }

 private:
  template <class, class>
  friend class NetworkField;

  COSTATE_HD static typename Net::Values values(const Setting<T>& setting) {
    return Net::values_in(setting);
  }

  Net network_;
  int state_;
  int context_;
  int unread_;
  int outputs_;
  double time_weight_;
};

/// Weights that outgrow the cache are fetched once a product, so more rows should share them.
inline int cpu_tile_rows_for(const std::vector<Param>& blocks) {
  Index values = 0;
  for (const Param block : blocks) values += block.size;
  return values > 100'000 ? 32 : 16;
}

/// Refuses a network of so many `inputs` and `outputs` that does not fit the rows of a solve.
inline void require_network_fits(const char* name, int inputs, int outputs, int parts,
                                 const FieldRequest& request) {
  const FieldShape& wanted = request.shape;
  const int context = parts * inputs - wanted.state;
  require(parts * outputs == wanted.outputs &&
              (context == wanted.context || (context == 0 && request.context_is_for_loss)),
          name, ": the network maps ", inputs, " values to ", outputs, ", but y0 has ",
          wanted.state / parts, " columns and the context ", wanted.context / parts,
          ", with any signal or means.");
}

}  // namespace costate::detail
