#pragma once

// Sequential models, with all the layers and losses that the library has.

#include <costate/models/check_model_gradient.hpp>
#include <costate/models/layers/batch_norm.hpp>
#include <costate/models/layers/conv2d.hpp>
#include <costate/models/layers/linear.hpp>
#include <costate/models/layers/nonlinearities.hpp>
#include <costate/models/layers/ode_block.hpp>
#include <costate/models/layers/recurrent.hpp>
#include <costate/models/layers/reshape.hpp>
#include <costate/models/layers/spectral_norm.hpp>
#include <costate/models/sequential.hpp>
