#pragma once

// The whole library, except what needs another one: <costate/models/model_file.hpp>,
// network_file.hpp and parameter_file.hpp need nlohmann/json, <costate/solvers/odeint.hpp> Boost,
// and <costate/sharding/mpi.hpp> MPI. The stiff methods are in <costate/stiff.hpp>, since they add
// to the time of compiling.

#include <costate/dynamics/functions/function.hpp>
#include <costate/dynamics/functions/lookup_table.hpp>
#include <costate/dynamics/functions/to_eigen.hpp>
#include <costate/models/flows/check_flow_gradient.hpp>
#include <costate/models/flows/density.hpp>
#include <costate/models/flows/density_gradient.hpp>
#include <costate/models/flows/residual_network.hpp>
#include <costate/models/flows/u_network.hpp>
#include <costate/models/layers.hpp>
#include <costate/models/optimizer.hpp>
#include <costate/models/training/trainer.hpp>
#include <costate/nn/hybrid.hpp>
#include <costate/nn/mlp.hpp>
#include <costate/nn/series.hpp>
#include <costate/sharding/arguments/integrals.hpp>
#include <costate/sharding/arguments/lock_step.hpp>
#include <costate/sharding/arguments/odeint_system.hpp>
#include <costate/sharding/arguments/system.hpp>
#include <costate/sharding/check_gradient.hpp>
#include <costate/sharding/second_order.hpp>
#include <costate/sharding/sensitivities.hpp>
#include <costate/sharding/solve.hpp>
#include <costate/solvers/methods.hpp>
