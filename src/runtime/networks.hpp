#pragma once

// Solves of a Network. They are compiled beside the flows, with which they share the layers.

#include <costate/nn/network.hpp>
#include <costate/sharding/calls/pull_back.hpp>

namespace costate::detail {

template <class T>
using NetworkProblem = Problem<T, Network>;

}  // namespace costate::detail

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a keyword and types
#define COSTATE_NETWORK_JOBS(linkage, Engine, T)                                    \
  linkage template Totals Engine::run(SolveJob<NetworkProblem<T>>&, const Tiling&); \
  linkage template Totals Engine::run(GradientJob<NetworkProblem<T>, GivenSeed<T>>&, const Tiling&);
// NOLINTEND(bugprone-macro-parentheses)
