#pragma once

#include <string>
#include <string_view>

#include "data/table.hpp"

namespace costate::program {

// Distributions in the plane, with the dimensions that the FFJORD paper gives them.

bool is_toy(std::string_view name);
std::string toy_names();
Matrix<double> draw_toy(std::string_view name, ToyDraw draw);

}  // namespace costate::program
