#include "data/limits.hpp"
#include "support/data_files.hpp"

namespace costate::test {
namespace {

using program::Decimal;
using program::Table;

std::string remarks_on(std::string_view text, const program::ReadOptions& options = {}) {
  std::string all;
  for (const std::string& remark : table_in(text, {}, options).remarks) all += remark + '\n';
  return all;
}

TEST(Text, ReadsWhatPeopleSave) {
  const Matrix<double> expected{{1, -2.5}, {3000, 4}};
  for (const std::string& text : Names{"a,b\n1,-2.5\n3e3,+4\n",
                                       "\xEF\xBB\xBF\"a\",b\r\n1,-2.5\r\n3000,4",
                                       "a\tb\r1\t-2.5\r3000\t4\r",
                                       "\"a\"; \"b\"\n\n 1 ;\"-2.5\"\n3000;4\n\n",
                                       "a;b\n1;-2,5\n3.000;4\n",
                                       "a,b\n1,\"-2,5\"\n3000,4\n",
                                       "a,b\n1,-2.5\n\"3,000\",4\n",
                                       "   a     b\n   1  -2.5\n3000     4\n",
                                       "a|b\n1|\u22122.5\n3000|4\n",
                                       "sep=;\na;b\n1;-2.5\n3000;4\n",
                                       "Results of 2024,,\n,,\na,b,\n1,-2.5,\n\n3000,4,\n,,\n",
                                       "Measured in May\n\na,b\n(m),(s)\n1,-2.5\n3000,4\n",
                                       "# a b\n1.0e+00 -2.5e+00\n# later\n3.0e+03 4.0e+00\n",
                                       ",a,b\n0,1,-2.5\n1,3000,4\n",
                                       "\"a\" \"b\"\n\"1\" 1 -2.5\n\"2\" 3000 4\n",
                                       "a,note,b\n1,\"x,\"\"y\"\"\nz\",-2.5\n3000,,4\n",
                                       "a,b\n1,-2.5\n\uFEFFa,b\n3000,4\n",
                                       "# in m, s, kg\nt,a,b\nx,1,-2.5\n# y,7,7\n#1,3000,4\n",
                                       in_utf16("a\tb\r\n1\t-2.5\r\n3000\t4\r\n", false),
                                       in_utf16("a;b\n1;-2,5\n3000;4", true)}) {
    const Table table = table_in(text);
    EXPECT_EQ(table.columns, (Names{"a", "b"})) << text;
    EXPECT_TRUE(same_bits(table.values, expected)) << text;
  }
  EXPECT_EQ(table_in("1,-2.5\n3000,4").values, expected);
  EXPECT_EQ(table_in("B, Mass Kg \n-2.5,1\n4,3000\n", {"mass_kg", "1"}).values, expected);
  EXPECT_EQ(table_in("\"2019\",\"2020\"\n1,2\n").columns, (Names{"2019", "2020"}));
  EXPECT_EQ(table_in("gr\xF6\xDF\x65\n1\n").columns, Names{"größe"});
}

// Detectors of encodings take each of these for another, since a table has so few letters.
TEST(Text, ReadsNamesInUtf8AndInWindows1252) {
  for (const auto& [name, in_windows] : {std::pair{"Größe in cm", "Gr\xF6\xDF\x65 in cm"},
                                         {"température", "temp\xE9rature"},
                                         {"Temp (°C)", "Temp (\xB0\x43)"},
                                         {"price £", "price \xA3"},
                                         {"Preis €", "Preis \x80"}}) {
    for (const std::string bytes : {name, in_windows})
      EXPECT_EQ(table_in(bytes + ",b\n1,2\n3,4\n").columns, (Names{name, "b"}));
  }
}

TEST(Text, AsksWhenTheDecimalMarkIsAmbiguous) {
  EXPECT_TRUE(refuses("a;b\n1.234;2\n", "f:2: column 'a' holds '1.234', and nothing shows"));
  EXPECT_EQ(table_in("a;b\n1.234;2\n", {}, {.decimal = Decimal::point}).values(0, 0), 1.234);
  EXPECT_EQ(table_in("a;b\n1.234;2\n", {}, {.decimal = Decimal::comma}).values(0, 0), 1234);
  EXPECT_TRUE(refuses("a\tb\n1\t326\n2\t2.757\n", "holds '2.757', and nothing shows"));
  EXPECT_TRUE(contains(remarks_on("a\tb\n1\t3.260\n2\t2.757\n"), "three decimals"));
  EXPECT_EQ(table_in("a\n1,5\n2,25\n").values, (Matrix<double>{{1.5}, {2.25}}));
  EXPECT_EQ(table_in("1,5\n2,25\n").values, (Matrix<double>{{1, 5}, {2, 25}}));
  EXPECT_EQ(table_in("1,5\n2,25\n", {}, {.decimal = Decimal::comma}).values,
            (Matrix<double>{{1.5}, {2.25}}));
  EXPECT_TRUE(refuses("a;b\n1,5;2,5\n3.5;4,5\n", "f:3: column 'a' holds '3.5', but this file's"));
  EXPECT_TRUE(
      refuses("a,b\n1,5,2,5\n3,5,4,5\n", "f:1: this header has 2 fields, but the rows have 4"));
}

TEST(Text, NamesFileLineAndCause) {
  EXPECT_TRUE(refuses("a,b\n1,2\n3\n5,6\n", "f:3: this line has 1 fields"));
  EXPECT_TRUE(refuses("a,b\n\"x\ny\",2\nz,NA\n", "f:4: column 'b' holds 'NA'", {"b"}));
  EXPECT_TRUE(refuses("a,b\n1,2\n3,inf\n", "f:3: column 'b' holds 'inf'"));
  EXPECT_TRUE(refuses("1,\n3,4\n", "f:1: column 2 is empty. Give --drop-missing"));
  EXPECT_TRUE(refuses("a,b\n#REF!,2\n3,4\n", "f:2: column 'a' holds '#REF!', a missing value"));
  EXPECT_TRUE(refuses("1,x\n3,4\n5,6\n", "f:1: this line mixes text"));
  EXPECT_TRUE(refuses("a,b\n1,2\n1,\"2\n", "f:3: a quoted field is never closed"));
  EXPECT_TRUE(refuses("a,b\n1,2\n1,\x1b[2J\n", "holds '\\x1b[2J'"));
  EXPECT_TRUE(refuses("a,b\n1,2\n", "no column 'c'. The columns are 'a', 'b'", {"c"}));
  EXPECT_TRUE(refuses("a,a\n1,2\n", "2 columns are named 'a'", {"a"}));
  EXPECT_TRUE(refuses("a,b\n", "no rows of data"));
  EXPECT_TRUE(refuses("\xFF\xFEx", "UTF-16"));
  EXPECT_TRUE(refuses("PK\3\4", ".xlsx"));
}

TEST(Text, SaysWhatItLeftOut) {
  const std::string gaps = "a,b\n1,2\n3,\nNA,4\n5,6\n";
  EXPECT_EQ(table_in(gaps, {}, {.drop_missing = true}).values, (Matrix<double>{{1, 2}, {5, 6}}));
  EXPECT_EQ(table_in(gaps, {"a"}, {.drop_missing = true}).values.rows(), 3);
  EXPECT_TRUE(contains(remarks_on(gaps, {.drop_missing = true}), "left out 2 of 4 rows"));
  EXPECT_TRUE(throws<FileError>(
      "holds '4x'", [] { return table_in("a,b\n1,2\n3,4x\n", {}, {.drop_missing = true}); }));
  EXPECT_EQ(remarks_on("name,a\nx,1\ny,2\n"), "left out the columns of text: 'name'.\n");
  EXPECT_TRUE(contains(remarks_on(",a\n0,1.5\n1,2\n"), "no name, as an index or empty: 1."));
  EXPECT_TRUE(contains(remarks_on("Title\na,b\n1,2\n"), "skipped 1 of the lines"));
  EXPECT_TRUE(contains(remarks_on("a,b\n1,2\n\n3,4\n\n"), "1 of its lines, which are blank"));
  EXPECT_TRUE(contains(remarks_on("0,1\n1,2\n"), "no header, so line 1 is data"));
  EXPECT_TRUE(contains(remarks_on("a,b\n1,2\na,b\n3,4\n"), "which repeat the header"));
  EXPECT_EQ(remarks_on("a,b\n1,2\n\n"), "");
}

TEST(Text, ARowWithoutNumbersIsMissingData) {
  using Places = std::vector<Index>;
  for (const auto& [text, dropped] : std::vector<std::pair<std::string, Places>>{
           {"a,b\n1,2\n,\n3,4\n,\n", {1}},
           {"a,b\n,\n,\n1,2\n3,4\n", {0, 1}},
           {"a\tb\r\n1\t2\r\n\t\r\n3\t4\r\n", {1}},
           {",\n1,2\n3,4\n", {0}},
           {"a\n\n1\n\n3\n\n", {0, 2}},
           {"name,a,b\nAnn,,\nBo,1,2\nCy,3,4\nDi,,\n", {0, 3}},
           {"name,a,b\nAnn,absent,absent\nBo,1,2\nCy,3,4\n", {0}},
           {"name,a,b\n#1,,\n#2,1,2\n#3,,\n#4,3,4\n", {0, 2}},
           {"a,b\nunknown,unknown\n1,2\nfailed,failed\n3,4\n", {0, 2}},
           {"a,b\nfailed,failed\n1,2\n3,4\n", {0}},
           {"a,b,c\nrefused,absent,n/r\n1,2,0\n3,4,0\n", {0}},
           {"a,b\n(blank),(blank)\n1,2\n3,4\n", {0}},
           {"name,a,b\nAnn,(withheld),---\nBo,1,2\nCy,3,4\n", {0}},
           {"a,b\nGroup 1,\n1,2\nGroup 2,\n3,4\n", {0, 2}},
           {"Title,,\n,,\nname,a,b\n,m,kg\n,,\nAnn,1,2\nBo,3,4\n", {0}}}) {
    EXPECT_TRUE(refuses(text, "Give --drop-missing")) << text;
    const Table table = table_in(text, {}, {.drop_missing = true});
    EXPECT_EQ(table.dropped, dropped) << text;
    EXPECT_EQ(table.values.col(0), Eigen::Vector2d(1, 3)) << text;
  }
  EXPECT_TRUE(refuses("a,b\n1,2\n,\n,\n3,4\n", "f:3: column 'a' is empty"));
}

TEST(Text, SkipsUnitsUnderTheHeader) {
  for (const std::string units : {"m,kg", "degrees,%", "m/s^2,", "(knots),[AU]", "---,---"}) {
    const Table table = table_in("a,b\n" + units + "\n1,2\n3,4\n");
    EXPECT_EQ(table.columns, (Names{"a", "b"})) << units;
    EXPECT_EQ(table.values, (Matrix<double>{{1, 2}, {3, 4}})) << units;
  }
  EXPECT_EQ(table_in("name,a,b\nUnit,m,furlongs\nAnn,1,2\n").values, (Matrix<double>{{1, 2}}));
}

TEST(Text, LeavesOutALastRowOfTotals) {
  for (const std::string& text :
       Names{"name,a,b\nx,1,2.5\ny,3,4.5\nTotal,4,7\n",
             "name;a;b\nx;1;2,5\ny;3;4,5\n;;\nGesamt:;4;7,0\n\n",
             "a,b,name\n1,2.5,x\n3,4.5,y\n4,,GRAND TOTAL\n", "a,b\n1,2.5\n3,4.5\nSum,7\n",
             "name,a,b\nx,1,0.33\ny,3,0.33\nTotal,4,0.67\nAverage,2,0.33\n",
             "name,a,b\nx,1,600\ny,3,700\nTotal,4,\"1,300\"\n",
             "name,a,rate\nx,1,0.5\ny,3,0.75\nTotal,4,0.69\n"}) {
    const Table table = table_in(text);
    ASSERT_EQ(table.values.rows(), 2) << text;
    EXPECT_EQ(table.values.col(0), Eigen::Vector2d(1, 3)) << text;
    EXPECT_TRUE(contains(remarks_on(text), "labelled as a total or a mean, and is that")) << text;
  }
  const Table gaps = table_in("name,a,b\nx,1,2\ny,5,\nTotal,6,2\n", {}, {.drop_missing = true});
  EXPECT_EQ(gaps.values.rows(), 1);
  EXPECT_EQ(gaps.dropped, std::vector<Index>{1});
}

TEST(Text, KeepsARowThatOnlyLooksLikeTheTotals) {
  const std::string firm = "name,a\nShell,1\nBP,2\nTotal,4\n";
  EXPECT_EQ(table_in(firm).values, (Matrix<double>{{1}, {2}, {4}}));
  EXPECT_TRUE(contains(remarks_on(firm), "so it was read as data"));
  EXPECT_EQ(table_in("name,a\nx,1\ny,2\nz,3\n").values.rows(), 3);
  EXPECT_EQ(table_in("name,a,b\nShell,1,0\nBP,5,0\nTotal,2,0\n").values.rows(), 3);
  EXPECT_EQ(table_in("grade,a\npoor,1\naverage,2\ngood,3\naverage,2\n").values.rows(), 4);
  EXPECT_EQ(table_in("name,a\nShell,1\nTotal,1\nBP,5\n").values, (Matrix<double>{{1}, {1}, {5}}));
}

TEST(Text, NamesThatItWritesStayText) {
  const Names names{"a, \"b\"", " c;d", "e\nf", "=1+1", "-x", "@y", "2024", "'=z", "NA"};
  std::string header;
  std::string row;
  for (const std::string& name : names) {
    header += (header.empty() ? "" : ",") + program::name_as_field(name);
    row += (row.empty() ? "" : ",") + program::shortest(0.1 + 0.2);
  }
  EXPECT_TRUE(header.ends_with(",'=1+1,'-x,'@y,'2024,''=z,'NA")) << header;
  const Table table = table_in(header + '\n' + row);
  EXPECT_EQ(table.columns, names);
  EXPECT_EQ(table.values(0, 2), 0.1 + 0.2);
}

TEST(Text, RefusesAnEndlessLine) {
  for (const auto& [filler, part] :
       {std::pair{'1', "longer than 32 MiB"}, {',', "1,048,576 fields"}}) {
    std::string start = "a,b\n";
    for (std::size_t i = 0; i < program::limits::dialect_lines; ++i) start += "1,2\n";
    std::size_t given = 0;
    const auto endless = [&, letter = filler](char* buffer, std::size_t size) {
      std::memset(buffer, letter, size);
      if (given == 0) start.copy(buffer, size);
      given += size;
      return size;
    };
    EXPECT_TRUE(throws<FileError>(part, [&] { return read_table(program::Input("f", endless)); }));
    EXPECT_LT(given, 2 * program::limits::line_bytes);
  }
}

}  // namespace
}  // namespace costate::test
