#pragma once

// The stiff methods, `rosenbrock` and `esdirk`, for CPUs and GPUs. docs/stiff.md introduces them.
// In a file that includes this, every solve also compiles their code.

#include <costate/sharding/solve.hpp>
#include <costate/sharding/stiff/stiff_job.hpp>
#include <costate/solvers/methods/esdirk.hpp>
#include <costate/solvers/methods/rosenbrock.hpp>
