#pragma once

// Tells a row of units under a header from a first row whose values are missing.

#include <string_view>

namespace costate::program {

/// Whether `text` is a common unit, such as kg, m/s^2, (%) or degrees. A word that is not known
/// is not taken for one: it might say why a value is missing.
bool is_known_unit(std::string_view text);

/// Whether `text` is set off as a unit is, by brackets, or is a rule of dashes.
bool is_set_off(std::string_view text);

}  // namespace costate::program
