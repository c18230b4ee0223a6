#include <costate/errors.hpp>

#include "data/csv.hpp"
#include "data/gzip.hpp"
#include "data/idx.hpp"
#include "data/npy.hpp"
#include "data/split.hpp"
#include "data/toys.hpp"
#include "support/helpers.hpp"

namespace costate::program {
namespace {

using test::throws;
using Names = std::vector<std::string>;

Table csv(std::string_view text, const Names& columns = {}) {
  return parse_csv("f.csv", text, {columns});
}

TEST(Csv, ReadsWhatSpreadsheetsWrite) {
  const Matrix<double> expected{{1, -2.5}, {300, 4}};
  for (const char* text : {"a,b\n1,-2.5\n3e2,+4\n",
                           "\xEF\xBB\xBF"
                           "a,b\r\n1,-2.5\r\n300,4",
                           "a\tb\r1\t-2.5\r300\t4\r", "\"a\"; \"b\"\n\n 1 ;\"-2.5\"\n300;4\n\n"}) {
    const Table table = csv(text);
    EXPECT_EQ(table.columns, (Names{"a", "b"})) << text;
    EXPECT_EQ(table.values, expected) << text;
  }
  EXPECT_EQ(csv("1,-2.5\n300,4").values, expected);
  EXPECT_EQ(csv("b,note,a\n-2.5,\"x,\"\"y\"\"\nz\",1\n4,,300\n", {"a", "1"}).values, expected);
}

TEST(Csv, NamesFileLineAndCause) {
  const auto refuses = [](std::string_view text, const std::string& part,
                          const Names& columns = {}) {
    return throws<FileError>(part, [&] { return csv(text, columns); });
  };
  EXPECT_TRUE(refuses("a,b\n1,2\n3\n", "f.csv:3: this line has 1 fields"));
  EXPECT_TRUE(refuses("a,b\n\"x\ny\",2\nz,NA\n", "f.csv:4: column 'b' holds 'NA'", {"b"}));
  EXPECT_TRUE(refuses("a,b\n1,nan\n", "f.csv:2: column 'b' holds 'nan'"));
  EXPECT_TRUE(refuses("1,\n3,4\n", "f.csv:1: column 2 is empty"));
  EXPECT_TRUE(refuses("1,NA\n3,4\n", "f.csv:1: this line mixes text"));
  EXPECT_TRUE(refuses("a;b\n1,5;2\n", "holds '1,5'"));
  EXPECT_TRUE(refuses("a,b\n1,\"2\n", "f.csv:2: a quoted field is never closed"));
  EXPECT_TRUE(refuses("a,b\n1,\x1b[2J\n", "holds '\\x1b[2J'"));
  EXPECT_TRUE(refuses("a,b\n1,2\n", "no column 'c'. The columns are 'a', 'b'", {"c"}));
  EXPECT_TRUE(refuses("a,a\n1,2\n", "2 columns are named 'a'", {"a"}));
  EXPECT_TRUE(refuses("\xFF\xFEx", "UTF-16"));
}

TEST(Csv, ReadsBackWhatItWrites) {
  const Names names{"a, \"b\"", " c;d", "e\nf"};
  const double value = 0.1 + 0.2;
  const Table table = csv(csv_field(names[0]) + "," + csv_field(names[1]) + "," +
                          csv_field(names[2]) + "\n1,2," + shortest(value));
  EXPECT_EQ(table.columns, names);
  EXPECT_EQ(table.values(0, 2), value);
}

Matrix<double> npy(const std::string& type, const std::string& order, const std::string& shape,
                   const std::string& data) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
  return parse_npy("f.npy", std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(header.size()) +
                                '\0' + header + data)
      .values;
}

TEST(Npy, ReadsBothOrdersOfBytesAndOfElements) {
  EXPECT_EQ(npy("|u1", "False", "(2, 3)", "\1\2\3\4\5\6"), (Matrix<double>{{1, 2, 3}, {4, 5, 6}}));
  EXPECT_EQ(npy("|u1", "True", "(2, 3)", "\1\2\3\4\5\6"), (Matrix<double>{{1, 3, 5}, {2, 4, 6}}));
  EXPECT_EQ(npy("|u1", "True", "(2, 2, 2)", "\1\2\3\4\5\6\7\10"),
            (Matrix<double>{{1, 5, 3, 7}, {2, 6, 4, 8}}));
  EXPECT_EQ(npy(">i2", "False", "(2,)", "\1\2\xFF\xFE"), (Matrix<double>{{258}, {-2}}));
  EXPECT_EQ(npy("<f4", "False", "(1,)", std::string("\0\0\xC0\x3F", 4)).value(), 1.5);
}

TEST(Npy, NamesWhatIsWrong) {
  EXPECT_TRUE(throws<FileError>("needs 6 bytes, but the file has 5",
                                [] { return npy("|u1", "False", "(2, 3)", "12345"); }));
  EXPECT_TRUE(
      throws<FileError>("dtype '|O'", [] { return npy("|O", "False", "(1,)", "12345678"); }));
  EXPECT_TRUE(throws<FileError>("5 dimensions",
                                [] { return npy("|u1", "False", "(1, 1, 1, 1, 1)", "1"); }));
  EXPECT_TRUE(
      throws<FileError>("shape is damaged", [] { return npy("|u1", "False", "(-1, 1)", "1"); }));
}

TEST(Idx, ReadsImagesAndBigEndianNumbers) {
  using namespace std::string_literals;
  const std::string bytes = "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\3\1\2\3\4\5\xFF"s;
  const Table images = parse_idx("f", bytes);
  EXPECT_EQ(images.values, (Matrix<double>{{1, 2, 3}, {4, 5, 255}}));
  EXPECT_EQ(images.image_shape, (std::vector{1, 1, 3}));
  EXPECT_EQ(parse_idx("f", "\0\0\x0D\1\0\0\0\1\x3F\xC0\0\0"s).values.value(), 1.5);
  for (std::size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(parse_idx("f", bytes.substr(0, size)), FileError);
  EXPECT_TRUE(throws<FileError>("4294967295 x 4294967295 needs", [] {
    return parse_idx("f", "\0\0\x08\2"s + std::string(8, '\xFF'));
  }));
}

TEST(Gzip, UnpacksEveryMemberAndNoticesDamage) {
  using namespace std::string_literals;
  // "abc" in a stored block, with its CRC-32.
  const std::string member =
      "\x1F\x8B\x08\0\0\0\0\0\0\3\1\3\0\xFC\xFF"
      "abc\xC2\x41\x24\x35\3\0\0\0"s;
  EXPECT_EQ(gunzip("f", member + member + "\0\0"s), "abcabc");
  EXPECT_TRUE(throws<FileError>("cut short", [&] { return gunzip("f", member.substr(0, 20)); }));
  EXPECT_TRUE(throws<FileError>(
      "damaged", [&] { return gunzip("f", std::string(member).replace(15, 1, "x")); }));
}

TEST(Toys, EightGaussiansHaveTheirEntropy) {
  const Matrix<double> points = draw_toy("8gaussians", {20'000, 0});
  const double variance = std::pow(0.5 / 1.414, 2);
  double sum = 0;
  for (const auto point : points.rowwise()) {
    double density = 0;
    for (int k = 0; k < 8; ++k) {
      const Eigen::RowVector2d centre =
          4 / 1.414 * Eigen::RowVector2d(std::cos(k * M_PI / 4), std::sin(k * M_PI / 4));
      density +=
          std::exp(-(point - centre).squaredNorm() / (2 * variance)) / (16 * M_PI * variance);
    }
    sum -= std::log(density);
  }
  EXPECT_NEAR(sum / 20'000, 2.83, 0.03);
}

TEST(Split, PutsEveryRowOnOneSide) {
  const Matrix<double> data = Vector<double>::LinSpaced(20, 0, 19);
  const Split split = hold_out(data, 0.25, 2048, Random(0));
  ASSERT_EQ(split.validation.rows(), 5);
  Vector<double> seen(20);
  seen << split.validation, split.training;
  EXPECT_TRUE(std::ranges::is_permutation(seen, data.col(0)));
  EXPECT_NE(seen, data.col(0));
}

}  // namespace
}  // namespace costate::program
