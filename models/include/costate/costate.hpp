#pragma once

// The whole library, except what needs another one: <costate/models/model_file.hpp> and
// <costate/models/parameter_file.hpp> need nlohmann/json, <costate/solvers/odeint.hpp> Boost, and
// <costate/sharding/mpi.hpp> MPI.

#include <costate/models/check_flow_gradient.hpp>
#include <costate/models/density.hpp>
#include <costate/models/hybrid.hpp>
#include <costate/models/layers.hpp>
#include <costate/models/mlp.hpp>
#include <costate/models/optimizer.hpp>
#include <costate/models/trainer.hpp>
#include <costate/sharding/check_gradient.hpp>
#include <costate/sharding/lock_step.hpp>
#include <costate/sharding/odeint_system.hpp>
#include <costate/sharding/second_order.hpp>
#include <costate/sharding/solve.hpp>
#include <costate/sharding/system.hpp>
#include <costate/solvers/methods.hpp>
