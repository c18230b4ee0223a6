#include <costate/models/files/files.hpp>

#include "support/data_files.hpp"

namespace costate::test {
namespace {

using namespace std::string_literals;

Matrix<double> npy(const std::string& type, const std::string& order, const std::string& shape,
                   const std::string& data) {
  return table_in(npy_file(type, order, shape, data)).values;
}

TEST(Npy, ReadsBothOrdersOfBytesAndOfElements) {
  EXPECT_EQ(npy("|u1", "False", "(2, 3)", "\1\2\3\4\5\6"), (Matrix<double>{{1, 2, 3}, {4, 5, 6}}));
  EXPECT_EQ(npy("|u1", "True", "(2, 3)", "\1\2\3\4\5\6"), (Matrix<double>{{1, 3, 5}, {2, 4, 6}}));
  EXPECT_EQ(npy("|u1", "True", "(2, 2, 2)", "\1\2\3\4\5\6\7\10"),
            (Matrix<double>{{1, 5, 3, 7}, {2, 6, 4, 8}}));
  EXPECT_EQ(npy(">i2", "False", "(2,)", "\1\2\xFF\xFE"), (Matrix<double>{{258}, {-2}}));
  EXPECT_EQ(npy("<f4", "False", "(1,)", std::string("\0\0\xC0\x3F", 4)).value(), 1.5);
  EXPECT_EQ(npy(">f2", "False", "(1,)", "\x3E\0"s).value(), 1.5);
}

TEST(Npy, NamesWhatIsWrong) {
  EXPECT_TRUE(
      refuses(npy_file("|u1", "False", "(2, 3)", "12345"), "needs 6 bytes, but the file has 5"));
  EXPECT_TRUE(refuses(npy_file("|O", "False", "(1,)", "12345678"), "dtype '|O'"));
  EXPECT_TRUE(refuses(npy_file("|u1", "False", "(1, 1, 1, 1, 1)", "1"), "5 dimensions"));
  EXPECT_TRUE(refuses(npy_file("|u1", "False", "(-1, 1)", "1"), "shape is damaged"));
  EXPECT_TRUE(refuses(npy_file("|u1", "False", "(1, 1048577)", "1"), "past the limits"));
  EXPECT_TRUE(
      refuses(gzipped(npy_file("<f8", "False", "(2000000000, 2)", "1")), "the file has 1."));
  EXPECT_TRUE(refuses("\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s, "claims 4294967295 bytes"));
}

TEST(Npy, TakesNanForAMissingValue) {
  const std::string file = npy_file(">f2", "False", "(2,)", "\x7E\0\x3E\0"s);
  EXPECT_TRUE(refuses(file, "row 1, column 1 is nan. Give --drop-missing"));
  EXPECT_EQ(table_in(file, {}, {.drop_missing = true}).values.value(), 1.5);
}

std::string archive(const std::string& name) {
  return detail::read_file(COSTATE_REFERENCE_DIR "/archives/" + name + ".npz");
}

TEST(Npz, ReadsOneArrayOrSeveralSideBySide) {
  EXPECT_EQ(table_in(archive("one")).values, (Matrix<double>{{0, 1}, {2, 3}, {4, 5}}));
  const program::Table both = table_in(archive("several"), {}, {.arrays = {"x", "theta"}});
  EXPECT_EQ(both.columns, (Names{"x", "theta1", "theta2"}));
  EXPECT_EQ(both.values, (Matrix<double>{{7, 0, 1}, {8, 2, 3}, {9, 4, 5}}));
}

TEST(Npz, NamesWhatIsWrong) {
  const std::string bytes = archive("several");
  EXPECT_TRUE(refuses(bytes, "the arrays 'theta', 'x', 'seeds'. Choose with --arrays"));
  EXPECT_TRUE(refuses(bytes.substr(0, bytes.size() - 30), "cut short"));
  const auto refuses_arrays = [](const std::string& file, const Names& arrays, const char* part) {
    return throws<FileError>(part, [&] { return table_in(file, {}, {.arrays = arrays}); });
  };
  EXPECT_TRUE(refuses_arrays(bytes, {"y"}, "no array 'y'"));
  EXPECT_TRUE(refuses_arrays(bytes, {"x", "seeds"}, "'seeds' has 2 rows"));
  std::string changed = archive("one");
  changed[changed.find("\x93NUMPY") + 129] ^= 1;
  EXPECT_TRUE(refuses(changed, "is damaged"));
}

TEST(Idx, ReadsImagesAndBigEndianNumbers) {
  const std::string bytes = "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\3\1\2\3\4\5\xFF"s;
  const program::Table images = table_in(bytes);
  EXPECT_EQ(images.values, (Matrix<double>{{1, 2, 3}, {4, 5, 255}}));
  EXPECT_EQ(images.image_shape, (std::vector{1, 1, 3}));
  EXPECT_EQ(table_in("\0\0\x0D\1\0\0\0\1\x3F\xC0\0\0"s).values.value(), 1.5);
  for (std::size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(table_in(bytes.substr(0, size)), FileError);
  EXPECT_TRUE(refuses("\0\0\x08\2"s + std::string(8, '\xFF'), "4294967295 x 4294967295 is past"));
}

TEST(Gzip, UnpacksEveryMemberAndNoticesDamage) {
  const std::string member = gzipped("1\n2\n");
  EXPECT_EQ(table_in(member + member + "\0\0"s).values, (Matrix<double>{{1}, {2}, {1}, {2}}));
  EXPECT_TRUE(refuses(member + member.substr(0, member.size() - 1), "cut short"));
  std::string wrong_checksum = member + member;
  wrong_checksum[wrong_checksum.size() - 6] ^= 1;
  EXPECT_TRUE(refuses(wrong_checksum, "damaged"));
}

}  // namespace
}  // namespace costate::test
