#pragma once

// From whatever a caller passes as dynamics to a field. Dynamics that the library assembles, such
// as an Mlp or a System, have, for Access,
//
//   static constexpr Traits traits;
//   Parts parts() const;
//   template <class T, bool Tangent> auto as_field(const FieldRequest&) const;
//
// Those that wrap other dynamics also have `wrapped()`, which leads toward the network.

#include <costate/dynamics/fields/batch_field.hpp>
#include <costate/dynamics/fields/composed_field.hpp>
#include <costate/random.hpp>
#include <costate/registry/parameters.hpp>
#include <costate/sharding/arguments/state_size.hpp>
#include <costate/sharding/calls/workload.hpp>

#include <span>

namespace costate::detail {

/// The masks of `units` hidden units, which a row keeps for a whole solve.
struct Dropout {
  Random random{0};
  double rate = 0;
  int units = 0;

  [[nodiscard]] COSTATE_HD double mask(std::int64_t row, int unit) const {
    return random.uniform(row, unit) < rate ? 0 : 1 / (1 - rate);
  }
};

/// The network in some dynamics, if there is one, and what else a call must know of them.
struct Parts {
  Workload workload = {};
  std::span<const Param> handles = {};
  Dropout dropout = {};
  bool kinked = false;
  bool can_stop = false;  // An event can end a row.

  /// Leaves out the longest run of the network's blocks, which is all of them unless others were
  /// registered in between. `handles` are in the order of the registry.
  [[nodiscard]] COSTATE_RARE Reach reach_beside(const Layout& layout) const {
    const auto extend = [](Reach::Gap& run, Param block) {
      run = {block.offset == run.at + run.size ? run.at : block.offset, 0};
      run.size = block.offset + block.size - run.at;
    };
    Reach reach{layout.size, {}, {}};
    Reach::Gap run;
    for (const Param handle : handles) {
      extend(run, handle);
      if (run.size > reach.network.size) reach.network = run;
    }
    reach.leave_out(reach.network);

    // The other gaps go to the longest runs of values that are not trained.
    for (int gap = reach.network.size > 0 ? 1 : 0; gap < Reach::most_gaps; ++gap) {
      Reach::Gap longest = run = {};
      for (const ParameterBlock& block : layout.blocks) {
        if (block.role == Role::trained || reach.index_of(block.handle.offset) == Reach::beyond)
          continue;
        extend(run, block.handle);
        if (run.size > longest.size) longest = run;
      }
      if (longest.size >= Reach::least_gap) reach.leave_out(longest);
    }
    return reach;
  }
};

/// Set while part of a context has no reader, since its gradient would be zero without a word.
/// The two texts make the error, if the innermost functor does not take it either.
struct Unread {
  const char* operation = nullptr;
  const char* complaint = nullptr;
};

struct FieldRequest {
  const Layout& layout;
  FieldShape shape;
  int lanes;
  Unread unread = {};
  bool context_is_for_loss = false;  // Or for an integrand, so the dynamics need not take it.
  double time_weight = 0;            // The largest of its network.
  const void* stack = nullptr;       // The PlacedStack of dynamics that are `stacked`.
};

template <class F>
concept Assembled = requires { Access::traits<F>(); };

template <class F, class T>
concept DynamicsFor = Assembled<F> || BatchFunctor<F, T> || RowFunctor<F>;

template <class F>
constexpr Traits traits_of() {
  if constexpr (Assembled<F>) {
    return Access::traits<F>();
  } else {
    Traits traits;
    traits.uses_eigen = BatchFunctor<F, float> || BatchFunctor<F, double>;
    traits.hand_written = traits.uses_eigen;
    traits.float_only = BatchFunctor<F, float> && !BatchFunctor<F, double>;
    traits.fixed_size = BranchFree<F> && FixedSize<F>;
    return traits;
  }
}

template <class F>
Parts parts_of([[maybe_unused]] const F& dynamics) {
  if constexpr (Assembled<F>) {
    return Access::parts(dynamics);
  } else {
    return {};
  }
}

/// The network inside dynamics that have one.
template <class F>
const auto& network_in(const F& dynamics) {
  if constexpr (requires { Access::wrapped(dynamics); }) {
    return network_in(Access::wrapped(dynamics));
  } else {
    return dynamics;  // NOLINT(bugprone-return-const-ref-from-parameter): no caller has a temporary
  }
}

struct NoDynamics {
  COSTATE_HD void operator()(auto /*t*/, auto /*y*/, auto /*p*/, auto /*dy*/) const {}
};

// Entry points call these first. Their `auto` makes the compiler look at once, and it then spares
// the errors that would follow.

template <class T, class F>
constexpr auto require_dynamics() {
  static_assert(
      DynamicsFor<F, T>,
      "Write the dynamics as `void operator()(auto t, auto y, auto p, auto dy) const`, with "
      "`auto context` after y if there is one. They can also be an Mlp, a Sequential, a Network, "
      "or a class with const evaluate() and pull_back()");
}

template <class F>
constexpr auto require_differentiable() {
  static_assert(
      !RowFunctor<F> || TakesDuals<F>,
      "Declare every argument of the dynamics `auto`, t too: a gradient passes dual numbers");
}

template <class Loss, class... Rest>
concept LossTakes =
    std::is_invocable_v<const Loss&, Index&, int&, const AnyValues&, const Rest&...>;

template <class Loss>
concept LossTakesContext = LossTakes<Loss, AnyValues, AnyParameters>;

template <class Loss>
concept LossTakesParameters = LossTakesContext<Loss> || LossTakes<Loss, AnyParameters>;

template <class Loss>
constexpr auto require_loss() {
  static_assert(LossTakes<Loss> || LossTakesParameters<Loss>,
                "Write the loss as `[](costate::Index row, int j, auto y) { return ...; }`, with "
                "`auto p` or `auto context, auto p` after y if it reads them");
}

/// Calls a loss with as many of these as it takes.
template <class Loss, class Values, class P>
COSTATE_HD auto call_loss(const Loss& loss, Index row, int j, const Values& y,
                          [[maybe_unused]] const Values& context, [[maybe_unused]] const P& p) {
  if constexpr (LossTakesContext<Loss>) {
    return call_user(loss, row, j, y, context, p);
  } else if constexpr (LossTakesParameters<Loss>) {
    return call_user(loss, row, j, y, p);
  } else {
    return call_user(loss, row, j, y);
  }
}

/// Refuses a row functor that does not fit the rows. `remedy` says how to take a context.
template <class F, bool Tangent>
void require_fit(const FieldRequest& request, bool takes_context, const char* remedy) {
  check_state_size<F>(request.shape.state / (Tangent ? 2 : 1));
  const auto [operation, complaint] = request.unread;
  require(takes_context || complaint == nullptr, operation, ": ", complaint, ". ", remedy);
}

template <class T, bool Tangent, class F>
auto make_field(const F& dynamics, const FieldRequest& request) {
  require_dynamics<T, F>();
  if constexpr (!DynamicsFor<F, T>) {
    // A stand-in, so that the error above is the only one.
    return make_field<T, Tangent>(NoDynamics{}, request);
  } else if constexpr (Assembled<F>) {
    return Access::as_field<T, Tangent>(dynamics, request);
  } else if constexpr (BatchFunctor<F, T>) {
    static_assert(!Tangent, "Hand-written dynamics bring only their first derivative");
    return BatchField<T, F>(dynamics, request.shape, request.layout, request.lanes);
  } else {
    require_fit<F, Tangent>(request, TakesContext<F, RowResults<double>>,
                            "Write them as (t, y, context, p, dy).");
    return RowField<T, F, Tangent>(dynamics, request.shape);
  }
}

/// The field of `outer`, which is also given the `count` results of `inner`. `remedy` says how a
/// row functor takes both them and a context.
template <class T, bool Tangent, class Inner, class F>
auto compose(const Inner& inner, int count, const F& outer, FieldRequest request,
             [[maybe_unused]] const char* remedy) {
  const int context = request.shape.context;
  request.context_is_for_loss = false;
  request.shape.context += Tangent ? 2 * count : count;
  const auto field = [&] {
    if constexpr (Assembled<F> || BatchFunctor<F, T>) {
      return make_field<T, Tangent>(outer, request);
    } else {
      static_assert(TakesExtra<F> || TakesContext<F, RowResults<double>>,
                    "The functor must take (t, y, extra, p, dy) or (t, y, context, extra, p, dy)");
      // WithExtra hides the functor's signature and state_size from make_field.
      require_fit<F, Tangent>(request, TakesExtra<F>, remedy);
      return make_field<T, Tangent>(WithExtra<F>{outer, count}, request);
    }
  }();
  return ComposedField<T, Inner, std::remove_const_t<decltype(field)>>(inner, field, context);
}

}  // namespace costate::detail
