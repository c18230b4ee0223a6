#include "data/columns.hpp"

#include <costate/models/files/files.hpp>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <numeric>

#include "data/cells.hpp"

namespace costate::program {
namespace {

std::vector<std::size_t> first_indices(std::size_t count) {
  std::vector<std::size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

class ColumnFinder {
 public:
  ColumnFinder(const std::string& source, const std::vector<std::string>& names, std::size_t count)
      : source_(source), names_(names), count_(count) {
    for (std::size_t i = 0; i < names.size(); ++i) alike_[folded(names[i])].push_back(i);
  }

  [[nodiscard]] std::vector<std::size_t> find_all(const std::vector<std::string>& wanted,
                                                  bool may_be_position) const {
    std::vector<std::size_t> found;
    std::vector<bool> taken(count_);
    for (const std::string& name : wanted) {
      found.push_back(find(name, may_be_position));
      if (taken[found.back()])
        detail::fail_file(source_, "column ", quote(name), " is chosen twice.");
      taken[found.back()] = true;
    }
    return found;
  }

 private:
  [[nodiscard]] std::size_t find(const std::string& name, bool may_be_position) const {
    if (const auto entry = alike_.find(folded(name)); entry != alike_.end()) {
      std::vector<std::size_t> matches = entry->second;
      const auto differs = [&](std::size_t i) { return names_[i] != name; };
      if (!std::ranges::all_of(matches, differs)) std::erase_if(matches, differs);
      if (matches.size() == 1) return matches[0];
      detail::fail_file(source_, matches.size(), " columns are named ", quote(name),
                        ". Choose by position.");
    }
    if (const auto index = position_in(name, count_); index && may_be_position) return *index;
    if (names_.empty()) {
      detail::fail_file(source_, "there is no column ", quote(name),
                        ". The columns have no names; choose from 1 to ", count_,
                        ", with --columns or --condition.");
    }
    detail::fail_file(source_, "there is no column ", quote(name), ". The columns are ",
                      column_labels(names_, first_indices(count_)),
                      ". Choose among them with --columns or --condition.");
  }

  const std::string& source_;
  const std::vector<std::string>& names_;
  std::size_t count_;
  std::map<std::string, std::vector<std::size_t>> alike_;
};

}  // namespace

std::string folded(std::string_view name) {
  std::string result;
  for (const char letter : trimmed(name)) {
    const auto code = static_cast<unsigned char>(letter);
    if (std::isspace(code) == 0 && letter != '_') result += static_cast<char>(std::tolower(code));
  }
  return result;
}

std::optional<std::size_t> place_of_name(const std::vector<std::string>& names,
                                         const std::string& name) {
  auto found = std::ranges::find(names, name);
  if (found == names.end()) found = std::ranges::find(names, folded(name), folded);
  if (found == names.end()) return std::nullopt;
  return static_cast<std::size_t>(found - names.begin());
}

std::optional<std::size_t> position_in(std::string_view name, std::size_t count) {
  name = trimmed(name);
  std::size_t position = 0;
  const auto parsed = std::from_chars(name.data(), name.data() + name.size(), position);
  if (parsed.ptr != name.data() + name.size() || position < 1 || position > count)
    return std::nullopt;
  return position - 1;
}

std::string column_label(const std::vector<std::string>& names, std::size_t index) {
  return names.empty() || names[index].empty() ? std::to_string(index + 1) : quote(names[index]);
}

std::string column_labels(const std::vector<std::string>& names,
                          std::span<const std::size_t> indices) {
  constexpr std::size_t most = 20;
  std::string text;
  for (const std::size_t index : indices.first(std::min(indices.size(), most)))
    text += (text.empty() ? "" : ", ") + column_label(names, index);
  return indices.size() > most ? text + ", ..." : text;
}

std::vector<std::size_t> choose_columns(const std::string& source, const ColumnChoice& choice,
                                        const std::vector<std::string>& names, std::size_t count,
                                        std::span<const std::size_t> unfit) {
  const ColumnFinder finder(source, names, count);
  const bool all = choice.takes_all(names);
  std::vector<std::size_t> chosen =
      all ? first_indices(count) : finder.find_all(choice.wanted, !choice.from_model);
  const std::vector<std::size_t> last = finder.find_all(choice.last, /*may_be_position=*/true);
  std::vector<bool> removed(count);
  for (const std::size_t index : last) removed[index] = true;
  for (const std::size_t index : unfit) removed[index] = removed[index] || all;
  std::erase_if(chosen, [&](std::size_t index) -> bool { return removed[index]; });
  chosen.insert(chosen.end(), last.begin(), last.end());
  return chosen;
}

bool is_labelled(const ColumnChoice& choice, const std::vector<std::string>& names,
                 std::size_t count, std::size_t index) {
  return std::ranges::any_of(choice.labelled, [&](const std::string& name) {
    const std::optional<std::size_t> place = place_of_name(names, name);
    return (place ? place : position_in(name, count)) == index;
  });
}

}  // namespace costate::program
