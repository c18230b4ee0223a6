#pragma once

// The whole library, except model files: <costate/models/model_file.hpp> needs nlohmann/json.

#include <costate/models/check_flow_gradient.hpp>
#include <costate/models/density.hpp>
#include <costate/models/mlp.hpp>
#include <costate/models/optimizer.hpp>
#include <costate/models/trainer.hpp>
#include <costate/sharding/check_gradient.hpp>
#include <costate/sharding/solve.hpp>
#include <costate/solvers/dopri5.hpp>
#include <costate/solvers/euler.hpp>
#include <costate/solvers/rk4.hpp>
#include <costate/solvers/tsit5.hpp>
