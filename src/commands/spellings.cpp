#include "commands/spellings.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace costate::program {

std::vector<std::string> in_own_spelling(const std::vector<std::string>& arguments) {
  using Pair = std::pair<std::string_view, std::string_view>;
  constexpr std::array synonyms{Pair{"--niters", "--iters"}, Pair{"--max-grad-norm", "--clip"},
                                Pair{"--train-T", "--train-end-time"},
                                Pair{"--time-length", "--end-time"},
                                Pair{"--divergence-fn", "--trace"}};
  constexpr std::array<std::string_view, 4> switches{"--multiscale", "--rademacher", "--batch-norm",
                                                     "--train-end-time"};

  std::vector<std::string> result;
  for (std::string word : arguments) {
    const bool follows_switch = !result.empty() && std::ranges::count(switches, result.back()) > 0;
    if (follows_switch && (word == "True" || word == "False")) {
      result.back() += '=' + word;
      continue;
    }
    if (word.starts_with("--") && std::ranges::count(result, "--") == 0) {
      std::string name = word.substr(0, word.find('='));
      const std::string value = word.substr(name.size());
      std::ranges::replace(name, '_', '-');
      const auto* const synonym = std::ranges::find(synonyms, name, &Pair::first);
      word = (synonym == synonyms.end() ? name : std::string(synonym->second)) + value;
    }
    result.push_back(word);
  }
  return result;
}

}  // namespace costate::program
