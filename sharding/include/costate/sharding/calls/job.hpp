#pragma once

// A job is the host's side of one call. It has
//
//   call                   the checked arguments, as a Call;
//   Task bind(memory)      the task for one device, whose `memory` takes in or makes room for rows;
//   finish(totals, tiling) which receives the sums over all tiles, and returns the result.
//
// An engine runs it on its devices: `engine.run(job, tiling)` returns the totals.

#include <costate/registry/snapshot.hpp>
#include <costate/sharding/arguments/settings.hpp>
#include <costate/sharding/calls/task.hpp>
#include <costate/sharding/calls/workload.hpp>
#include <costate/sharding/workers/agreement.hpp>
#include <costate/sharding/workers/exclusive.hpp>

#include <numeric>
#include <optional>
#include <span>

namespace costate::detail {

template <class Candidate>
concept DeviceSet = requires(const Candidate devices) { engine_of(devices).processes(); };

/// The team that the host drives on these devices.
template <DeviceSet Devices>
using HostTeamOf =
    typename std::remove_reference_t<decltype(engine_of(std::declval<const Devices&>()))>::HostTeam;

/// Holds the values before the Call that refers to them is made.
template <class T>
struct OwnSnapshot {
  Snapshot<T> values;
};

template <class T>
struct Call {
  const char* operation;
  const Snapshot<T>& parameters;
  const Options& options;
  Index rows;  // Of this process.
  Workload workload;
  Scheme<T> scheme;
  Controller controller;
  Tolerance<T> tolerance;
  std::vector<Tolerance<T>> column_tolerances;
  AdjointSettings adjoint;
  int jump_stride = 0;
  bool follow_decay = false;
  SumCounts sums = {};
  /// Further numbers that must be the same on every process.
  Fingerprint particulars = {};

  COSTATE_RARE Call(const char* name, const Snapshot<T>& values, const Options& chosen,
                    Index local_rows, Workload model)
      : operation(name),
        parameters(values),
        options(chosen),
        rows(local_rows),
        workload(model),
        scheme(model.is_problem && chosen.method.stiff != nullptr ? chosen.method
                                                                  : checked(chosen.method, name)),
        controller(controller_for(chosen, name)),
        tolerance(checked_tolerance<T>(strictest(chosen.rtol, chosen.rtols),
                                       strictest(chosen.atol, chosen.atols), is_adaptive(chosen),
                                       name)),
        adjoint(adjoint_settings(chosen, name)) {
    require(chosen.grid.empty() || model.is_problem, name,
            ": a grid is for solve and the calls like it. Set steps here.");
    // All rows are then in flight at once.
    if (model.traits.lock_step) adjoint.longest_window = 32;
  }

  /// The values come first, so that every job finds them in the same place on a GPU.
  template <class Memory>
  TaskBase<T> bind(Memory& memory) const {
    ParameterView<T> view = parameters.view();
    view.values = memory.replicate(std::span(view.values, static_cast<std::size_t>(view.stored)));
    view.trainable = memory.replicate(std::span(parameters.trainable));
    const Method<T> method(options.method, memory.replicate(std::span(&scheme, 1)));
    Tolerances<T> tolerances{tolerance};
    tolerances.follow_sizes = follows_sizes(options);
    tolerances.follow_decay = follow_decay;
    tolerances.usual_depth = options.refine;
    if (!column_tolerances.empty()) {
      tolerances.own = memory.replicate(std::span(column_tolerances));
      tolerances.count = static_cast<int>(column_tolerances.size());
    }
    SolverSettings<T> solver{method, controller, tolerances, options.first_step, jump_stride};
    if (!options.grid.empty())
      solver.grid = {memory.replicate(std::span(options.grid)),
                     static_cast<int>(options.grid.size())};
    return {view, solver, adjoint, sums, options.keep_good_rows, refinement_for<T>(options)};
  }
};

/// The tiles of a whole batch of `rows` rows.
template <DeviceSet Devices>
Tiling whole_tiling(const Devices& devices, const Workload& workload, const Options& options,
                    Index rows) {
  require(rows >= 0, "A batch cannot have ", rows, " rows.");
  if (options.tile_rows > 0) return {rows, options.tile_rows};
  return {rows, engine_of(devices).tile_rows(workload.under(options.method), rows)};
}

/// The tiles that this process should take.
template <DeviceSet Devices>
Tiling proposed_tiling(const Devices& devices, Workload workload, const Options& options,
                       Index rows) {
  // A share must suit every call, and the smaller tiles that some give an Mlp divide these.
  workload.chain_depth = 0;
  const Processes& processes = engine_of(devices).processes();
  return whole_tiling(devices, workload, options, rows).part(processes.rank(), processes.size());
}

/// The tiles of the rows that this process was given. Those of lower ranks come before them.
template <DeviceSet Devices, class T>
Tiling locate(const Devices& devices, const Call<T>& call) {
  ProcessGroup* const group = group_of(engine_of(devices).processes());
  if (group == nullptr) return whole_tiling(devices, call.workload, call.options, call.rows);

  // A sum over processes that solve different problems would be the gradient of none.
  Fingerprint fingerprint = call.particulars;
  fingerprint.add_all(call.parameters.values);
  fingerprint.add_all(call.parameters.trainable);
  const Options& options = call.options;
  fingerprint.add_all(options.method.b);
  fingerprint.add_all(Access::inner(options.jacobian));
  fingerprint.add_all(options.grid);
  fingerprint.add_all(options.rtols);
  fingerprint.add_all(options.atols);
  fingerprint.add_each(options.shortest_step, options.pcoeff, options.icoeff, call.jump_stride,
                       call.workload.traits.lock_step);
  fingerprint.add_each(call.sums.total(), sizeof(T), options.rtol, options.atol, options.steps,
                       options.first_step, options.longest_step, call.adjoint.strategy,
                       options.seminorm, options.tile_rows, options.keep_good_rows);
  fingerprint.add_each(options.allow_unread, options.max_steps, options.max_events,
                       options.max_drift, options.refine);
  // It decides which steps are taken again, and in lock-step all must take them together.
  if (call.workload.traits.lock_step) fingerprint.add_each(options.memory_per_row);
  fingerprint.require_shared(*group, call.operation, "call, options, parameters or times");

  const std::vector<std::int64_t> rows = gather(*group, call.rows);
  return whole_tiling(devices, call.workload, call.options, std::reduce(rows.begin(), rows.end()))
      .over({std::reduce(rows.begin(), rows.begin() + group->place().rank), call.rows});
}

/// The way of every call: all processes make a `Job(arguments...)`, or all throw what the first of
/// them did. They agree on the batch, and the result is `run(job, tiling)`.
template <class Job, DeviceSet Devices, class Run, class... Arguments>
auto with_job(const Devices& devices, const Run& run, Arguments&... arguments) {
  std::optional<Job> made;
  together(engine_of(devices).processes(), [&] { made.emplace(arguments...); });
  Job& job = *made;  // NOLINT(bugprone-unchecked-optional-access): `together` has thrown otherwise
  return run(job, locate(devices, job.call));
}

/// Runs a job's tiles, and makes its result from their sums.
template <DeviceSet Devices, class Job>
auto run_tiles(const Devices& devices, Job& job, const Tiling& tiling) {
  const Totals totals = engine_of(devices).run(job, tiling);
  try {
    return job.finish(totals.values, tiling);
  } catch (const Error&) {
    // All have the same totals, so all are here; but only one may know the row to blame.
    together(engine_of(devices).processes(), [] { throw; });
    throw;
  }
}

template <class Job, DeviceSet Devices, class... Arguments>
auto run_job(const Devices& devices, Arguments&&... arguments) {
  const auto run = [&](Job& job, const Tiling& tiling) { return run_tiles(devices, job, tiling); };
  return with_job<Job>(devices, run, arguments...);
}

}  // namespace costate::detail
