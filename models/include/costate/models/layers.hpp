#pragma once

// Sequential and Network, with all the layers and losses that the library has.

#include <costate/nn/check_model_gradient.hpp>
#include <costate/nn/network.hpp>
