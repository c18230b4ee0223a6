#pragma once

// A method is chosen at run time, but only programs that use a stiff one should wait for its code
// to compile. So an engine reaches that code through a pointer, which <costate/stiff.hpp> sets, as
// the program starts, for each job of the files that include it. The engine's own code is the same
// with and without that header, so files of both kinds can be linked together.

#include <costate/sharding/calls/job.hpp>

namespace costate::detail {

/// Whether a job solves a caller's dynamics, and is not yet the stiff form of another.
template <class Job>
inline constexpr bool may_turn_stiff = Job::Task::has_field && !Job::traits.stiff;

template <class Result, class Engine, class Job, class... Rest>
struct StiffLink {
  static inline Result (*target)(Engine&, Job&, const Tiling&, const Rest&...) = nullptr;

  static Result run(Engine& engine, Job& job, const Tiling& tiling, const Rest&... rest) {
    // Where that header declares `link_stiff`, asking for its type instantiates it.
    static_cast<void>(requires { link_stiff(StiffLink()); });
    require(target != nullptr, job.call.operation, ": the method is ", job.call.options.method.name,
            ", so the file that makes this call must include <costate/stiff.hpp>.");
    return target(engine, job, tiling, rest...);
  }
};

}  // namespace costate::detail
