#pragma once

// The form that a job takes under a stiff method: the same task, with a StiffField around its
// field.

#include <costate/dynamics/stiff/stiff_field.hpp>
#include <costate/sharding/calls/problem.hpp>
#include <costate/sharding/calls/stiff_link.hpp>
#include <costate/sharding/stiff/functor_pattern.hpp>

namespace costate::detail {

/// The pattern of a Jacobian, and whether the solve must check it.
struct ChosenPattern {
  /// Below this size, a search would cost more than it could save. One that must be checked at
  /// every step pays later.
  static constexpr int least_searched(bool is_certain) { return is_certain ? 5 : 13; }
  /// Beyond this size, a dense matrix is too slow to be taken unasked.
  static constexpr int most_dense = 2048;

  Pattern entries;
  bool is_certain;

  static ChosenPattern dense(int size) { return {full_pattern(size), true}; }
};

/// `given` is what a Sparsity holds. With two `parts`, each column is followed by its tangent.
inline ChosenPattern given_pattern(const std::vector<int>& given, int size, int parts,
                                   const char* operation) {
  const int columns = size / parts;
  const Index width = std::min(Index{given[0]} + given[1] + 1, Index{columns});
  require(width * parts * size < (Index{1} << 28), operation, ": a Jacobian of ", columns,
          " columns with ", width,
          " entries a row is too large. Give Options::jacobian a pattern with fewer.");
  Pattern own = banded_pattern(columns, given[0], given[1]);
  for (std::size_t k = 2; k < given.size(); k += 2) {
    const auto [low, high] = std::minmax(given[k], given[k + 1]);
    require(low >= 0 && high < columns, operation, ": Options::jacobian has the entry (", given[k],
            ", ", given[k + 1], "), but y0 has ", columns, " columns, which count from 0.");
    own[static_cast<std::size_t>(given[k])].push_back(given[k + 1]);
  }
  Pattern pattern(static_cast<std::size_t>(size));
  for_each_entry(own, [&](int i, int j) {
    for (int row = 0; row < parts; ++row) {
      for (int column = 0; column <= row; ++column)
        pattern[static_cast<std::size_t>(Index{parts} * i + row)].push_back(parts * j + column);
    }
  });
  sort_rows(pattern);
  return {std::move(pattern), entry_count(own) == Index{columns} * columns && given.size() == 2};
}

template <class P>
ChosenPattern choose_pattern(const P& problem) {
  const int size = problem.state_size();
  if (const auto& given = Access::inner(problem.options.jacobian); !given.empty())
    return given_pattern(given, size, P::parts, problem.operation);
  using Jacobian = FunctorJacobian<FieldOf<P>>;
  if constexpr (Jacobian::directions > 1) {
    const auto functor = Jacobian::functor(problem.field(1));
    const bool is_certain = FunctorJacobian<std::remove_cvref_t<decltype(functor)>>::branch_free;
    if (size >= ChosenPattern::least_searched(is_certain)) {
      const TimeLists& times = problem.times;
      const double first = times.shared() ? times.at(0, 0) : 0;
      const double last = times.shared() ? times.at(0, times.last_of(0)) : 0;
      Pattern found = functor_pattern(functor, problem.parameters.view(), first,
                                      is_finite(last) ? last : first);
      const bool is_full = entry_count(found) == Index{size} * size;
      return {std::move(found), is_full || is_certain};
    }
  }
  require(size <= ChosenPattern::most_dense, problem.operation,
          ": the Jacobian of these dynamics would be a dense matrix of ", size,
          " columns. Give its pattern in Options::jacobian, or Sparsity::dense() if it has none.");
  return ChosenPattern::dense(size);
}

inline void check_stiff_options(const Options& options, const AdjointSettings& adjoint,
                                bool differentiable, const char* operation) {
  if (!differentiable) return;
  require(adjoint.strategy != Adjoint::backsolve, operation,
          ": backsolve solves the state backward, where stiff dynamics explode. Use the "
          "checkpointed adjoint.");
  require(is_adaptive(options) ||
              (adjoint.strategy == Adjoint::discrete && has_discrete_adjoint(options.method)),
          operation,
          ": for a gradient with fixed steps of a stiff method, use costate::esdirk and the "
          "discrete adjoint.");
  require(adjoint.strategy != Adjoint::discrete || has_discrete_adjoint(options.method), operation,
          ": the steps of ", options.method.name,
          " hold the Jacobian, so the discrete adjoint would need second derivatives. "
          "Use the checkpointed adjoint, or costate::esdirk.");
}

template <class Job>
class StiffJob {
  using Plain = typename Job::Task;
  using Field = decltype(Plain::field);
  using T = typename Job::Scalar;
  static constexpr int directions = FunctorJacobian<Field>::directions;

 public:
  using Scalar = T;
  using Task = decltype(std::declval<Plain>().with_field(std::declval<StiffField<T, Field>>()));
  static constexpr Traits traits =
      Job::traits | Traits{.stiff = true, .streamed = Job::traits.network};

  Call<T>& call;

  StiffJob(Job& job, const ChosenPattern& pattern)
      : call(job.call),
        job_(job),
        scheme_(call.options.method),
        layout_(pattern.entries),
        colouring_(pattern.entries, layout_, directions, !pattern.is_certain) {}

  template <class Memory>
  Task bind(Memory& memory) {
    const auto share = [&](const auto& values) { return memory.replicate(std::span(values)); };
    Plain task = job_.bind(memory);
    const Tableau& method = call.options.method;
    const StiffScheme<T>* const scheme = memory.replicate(std::span(&std::as_const(scheme_), 1));
    task.solver.method = Method<T>(step_layout(method), &scheme->steps);

    const int size = static_cast<int>(layout_.order.size());
    const bool blocked =
        Memory::HostTeam::has_packs && layout_.is_full() && size >= LuLayout::least_blocked;
    const LuView layout{size,
                        static_cast<int>(layout_.columns.size()),
                        share(layout_.order),
                        share(layout_.rows),
                        share(layout_.columns),
                        blocked};
    const ColouringView<T> colouring{directions,
                                     colouring_.vectors,
                                     colouring_.checks,
                                     static_cast<int>(colouring_.gaps.size()),
                                     share(colouring_.gaps),
                                     share(colouring_.seeds),
                                     share(colouring_.entries),
                                     memory.describe(std::span<const int>(colouring_.starts))};
    const StiffPlan<T> plan{scheme, Method<T>(esdirk, &scheme->implicit),
                            has_discrete_adjoint(method) ? 0 : method.stages, layout, colouring};
    return task.with_field(StiffField<T, Field>(task.field, plan));
  }

 private:
  Job& job_;
  StiffScheme<T> scheme_;
  LuLayout layout_;
  Colouring<T> colouring_;
};

/// Every process has the same options and finds the same pattern, so all take the same way here.
template <class Result, class Engine, class Job, class... Rest>
Result run_stiff(Engine& engine, Job& job, const Tiling& tiling, const Rest&... rest) {
  const auto& call = job.call;
  if constexpr (Job::traits.lock_step) {
    refuse({call.operation,
            ": a stiff method solves each row alone, so it cannot take dynamics in lock-step."});
  } else if constexpr (decltype(Job::Task::field)::traits.lacks_derivative) {
    refuse({call.operation, ": ", call.options.method.name,
            " needs the Jacobian of the dynamics. Declare every "
            "argument of a functor `auto`, or give hand-written dynamics a pull_back."});
  } else {
    check_stiff_options(call.options, call.adjoint, Job::Task::differentiable, call.operation);
    const auto run = [&](const ChosenPattern& pattern) {
      StiffJob<Job> stiff(job, pattern);
      return engine.run(stiff, tiling, rest...);
    };
    const int size = job.problem().state_size();
    const ChosenPattern first = choose_pattern(job.problem());
    if (first.is_certain || !Access::inner(call.options.jacobian).empty() ||
        size > ChosenPattern::most_dense)
      return run(first);
    // The search may have missed a branch.
    try {
      return run(first);
    } catch (const SolveError& error) {
      if (error.status() != Status::wrong_sparsity) throw;
    } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): any other cause is met again
      // A row may differ from its earlier solve only because a later row made that one dense.
    }
    return run(ChosenPattern::dense(size));
  }
}

template <class Result, class Engine, class Job, class... Rest>
inline const bool is_linked = (StiffLink<Result, Engine, Job, Rest...>::target =
                                   run_stiff<Result, Engine, Job, Rest...>) != nullptr;

template <class Result, class Engine, class Job, class... Rest>
auto link_stiff(StiffLink<Result, Engine, Job, Rest...> /*link*/) {
  return is_linked<Result, Engine, Job, Rest...>;
}

}  // namespace costate::detail
