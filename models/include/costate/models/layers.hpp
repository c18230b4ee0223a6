#pragma once

// Sequential models, with all the layers and losses that the library has.

#include <costate/nn/check_model_gradient.hpp>
#include <costate/nn/layers/batch_norm.hpp>
#include <costate/nn/layers/conv2d.hpp>
#include <costate/nn/layers/linear.hpp>
#include <costate/nn/layers/nonlinearities.hpp>
#include <costate/nn/layers/ode_block.hpp>
#include <costate/nn/layers/recurrent.hpp>
#include <costate/nn/layers/reshape.hpp>
#include <costate/nn/layers/spectral_norm.hpp>
#include <costate/nn/sequential.hpp>
