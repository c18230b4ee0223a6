#include "data/units.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "data/cells.hpp"
#include "data/columns.hpp"

namespace costate::program {
namespace {

bool is_unit_word(std::string_view word) {
  constexpr std::string_view symbols =
      " m cm mm um nm km in ft mi g kg mg ug t lb lbs oz ct s ms us ns min h hr d yr K C F l L ml "
      "mL dL mol mmol Pa hPa kPa MPa bar mbar psi N J kJ kcal W kW MW kWh MWh V mV A mA Hz kHz MHz "
      "dB ppm ppb ha mph rpm USD EUR GBP JPY CHF ";
  constexpr std::string_view names =
      " unit deg degree degc degf rad radian metre meter kilometre kilometer centimetre centimeter "
      "millimetre millimeter feet inch inche mile gram kilogram tonne pound carat sec second "
      "minute hour day week month year kelvin celsius litre liter volt watt percent dollar euro ";
  std::string name = folded(word);
  if (name.ends_with('s') && name != "celsius") name.pop_back();
  return symbols.find(" " + std::string(word) + " ") != std::string_view::npos ||
         names.find(" " + name + " ") != std::string_view::npos;
}

}  // namespace

bool is_known_unit(std::string_view text) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  constexpr std::array<std::string_view, 5> signs{"%", "$", "\u00B0", "\u20AC", "\u00A3"};
  const std::size_t start = text.find_first_of(letters);
  // A number with its unit is a damaged value.
  if (text.find_first_of("0123456789") < start) return false;
  if (start == std::string_view::npos) {
    return std::ranges::any_of(
        signs, [&](std::string_view sign) { return text.find(sign) != std::string_view::npos; });
  }
  for (std::size_t at = start; at < text.size();) {
    const std::size_t end = text.find_first_not_of(letters, at);
    if (!is_unit_word(text.substr(at, end - at))) return false;
    at = text.find_first_of(letters, end);
  }
  return true;
}

bool is_set_off(std::string_view text) {
  text = trimmed(text);
  if (text.size() < 3) return false;
  if (text.find_first_not_of("-=") == std::string_view::npos) return true;
  const std::string inside = folded(text.substr(1, text.size() - 2));
  return (text.starts_with('(') || text.starts_with('[')) && kind_of(inside) == CellKind::text &&
         inside != "blank" && inside != "missing";
}

}  // namespace costate::program
