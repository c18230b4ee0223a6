#include "commands/conditions.hpp"

#include <costate/math.hpp>
#include <costate/models/files/files.hpp>

#include <algorithm>
#include <charconv>

#include "commands/files.hpp"
#include "data/columns.hpp"

namespace costate::program {
namespace {

using detail::require;

/// Each of `given` is `value` or `name=value`. A name may hold '=' itself; a value cannot.
Vector<double> parse_conditions(const std::vector<std::string>& given,
                                const std::vector<std::string>& names) {
  Vector<double> values =
      Vector<double>::Constant(std::ssize(given), detail::not_a_number<double>());
  for (const std::string& text : given) {
    const std::size_t equals = text.rfind('=');
    Index place = &text - given.data();
    if (equals != std::string::npos) {
      const auto found = place_of_name(names, text.substr(0, equals));
      require(found.has_value(), "--condition: the model has no condition named ",
              quote(text.substr(0, equals)), ".");
      place = static_cast<Index>(found.value_or(0));
    }
    require(!detail::is_finite(values[place]), "--condition: ", quote(text),
            " gives a condition again.");
    const char* const end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data() + (equals + 1), end, values[place]);
    require(parsed.ec == std::errc{} && parsed.ptr == end && detail::is_finite(values[place]),
            "--condition: ", quote(text),
            " gives no number. Write name=value, or the values in order.");
  }
  return values;
}

}  // namespace

Matrix<double> conditions_to_sample(const SampleArguments& arguments,
                                    const std::vector<std::string>& model_columns, int count,
                                    Index usual_rows) {
  const std::vector<std::string> names(model_columns.end() - (model_columns.empty() ? 0 : count),
                                       model_columns.end());
  require(count > 0 || (!arguments.given && arguments.conditions.empty()),
          "the model has no conditions.");
  if (arguments.given) {
    Matrix<double> rows =
        read_data(*arguments.given, {names, true}, {1, 0}, arguments.reading).values;
    if (rows.cols() == count) return rows;
    detail::fail_file(*arguments.given, "it gives ", rows.cols(), " columns, but the model has ",
                      count, " conditions.");
  }
  std::string listed;
  for (const std::string& name : names) listed += (listed.empty() ? ": " : ", ") + quote(name);
  require(std::ssize(arguments.conditions) == count, "the model has ", count, " conditions", listed,
          ". Give their values with --condition, or a file of them with --given.");
  return parse_conditions(arguments.conditions, names)
      .transpose()
      .replicate(arguments.count.value_or(usual_rows), 1);
}

}  // namespace costate::program
