// Seeded, so a failure comes back. tests/fuzz searches further.

#include <fstream>

#include "runtime/model_files.hpp"
#include "support/data_files.hpp"

namespace costate::test {
namespace {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}
  std::size_t below(std::size_t count) {
    return static_cast<std::size_t>(random_.uniform(throws_++) * static_cast<double>(count));
  }
  bool toss() { return below(2) == 0; }
  std::string one_of(const Names& choices) { return choices[below(choices.size())]; }

 private:
  Random random_;
  Index throws_ = 0;
};

/// `values` as some program might save them.
std::string saved(const Matrix<double>& values, Dice& dice) {
  const std::string separator = dice.one_of({",", ", ", ";", "\t", " ", "   ", "|"});
  const std::string ending = dice.one_of({"\n", "\r\n", "\r"});
  const std::string quote = dice.one_of({"", "\""});
  const bool decimal_comma = dice.toss() && (separator[0] != ',' || !quote.empty());
  const bool labelled = dice.toss();
  const auto line = [&](const std::string& label, const auto& cell) {
    std::string text = labelled ? label + separator : "";
    for (Index i = 0; i < values.cols(); ++i)
      text += detail::message(i > 0 ? separator : "", quote, cell(i), quote);
    return text + ending;
  };
  std::string text;
  if (dice.toss()) {
    if (dice.toss()) text += "Measurements" + ending + ending;
    text += line("label", [](Index i) { return detail::message("x", i); });
  }
  for (const auto row : values.rowwise()) {
    text += line(dice.one_of({"plain", R"("a, ""b""; c")"}), [&](Index i) {
      std::string digits = program::shortest(row[i]);
      if (decimal_comma) std::ranges::replace(digits, '.', ',');
      return digits;
    });
    if (dice.below(8) == 0) text += ending;
  }
  if (dice.below(4) == 0) text = dice.toss() ? "\xEF\xBB\xBF" + text : in_utf16(text, dice.toss());
  return dice.below(4) == 0 ? gzipped(text) : text;
}

std::string damaged(std::string bytes, Dice& dice) {
  for (std::size_t edits = 1 + dice.below(3); edits > 0 && !bytes.empty(); --edits) {
    const std::size_t at = dice.below(bytes.size());
    const std::string byte(1, static_cast<char>(dice.below(256)));
    bytes.replace(at, dice.below(8) == 0 ? dice.below(bytes.size()) : 1,
                  dice.one_of({byte, byte, "", "9", "\"", ",", "\n", "-"}));
  }
  return bytes;
}

TEST(Readers, EveryDialectGivesTheSameTable) {
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    Dice dice(seed);
    const Matrix<double> values = 100 * normal_rows(3 + static_cast<Index>(dice.below(10)),
                                                    2 + static_cast<int>(dice.below(4)), seed);
    const std::string file = saved(values, dice);
    SCOPED_TRACE(file);
    ASSERT_TRUE(same_bits(table_in(file).values, values));
  }
}

TEST(Readers, ADamagedFileGivesFiniteNumbersOrAFileError) {
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    Dice dice(seed);
    const std::string file = dice.one_of({saved(normal_rows(4, 3), dice),
                                          npy_file("<f4", "True", "(2, 3)", std::string(24, '?')),
                                          std::string("\0\0\x08\2\0\0\0\1\0\0\0\2\1\2", 14)});
    try {
      const Matrix<double> values = table_in(damaged(file, dice)).values;
      EXPECT_TRUE(values.size() > 0 && values.allFinite()) << seed;
    } catch (const FileError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Readers, ADamagedModelIsRefusedOrCanBeSavedAgain) {
  const TemporaryDirectory directory;
  const std::string file = detail::read_file(COSTATE_REFERENCE_DIR "/version1/model.safetensors");
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    std::ofstream(directory / "model", std::ios::binary) << damaged(file, dice);
    std::optional<FlowModel<float>> model;
    try {
      model = load_model<float>(directory / "model");
    } catch (const FileError&) {
      ++refused;
    }
    if (model) save_model(directory / "again", *model);
  }
  EXPECT_GT(refused, 200);
}

}  // namespace
}  // namespace costate::test
