#include "data/npz.hpp"

#include <algorithm>
#include <memory>
#include <numeric>

#include "data/columns.hpp"
#include "data/npy.hpp"

#ifdef COSTATE_WITH_LIBZIP
#include <zip.h>
#endif

namespace costate::program {

bool is_zip(Input& input) { return input.peek(4).starts_with("PK\x03\x04"); }

#ifdef COSTATE_WITH_LIBZIP
namespace {

class Archive {
 public:
  /// An archive lists its members at its end, so it is held whole.
  explicit Archive(Input& input) : input_(input) {
    const std::string_view bytes = input.peek(SIZE_MAX);
    zip_source_t* const source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
    zip_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
    if (zip_) return;
    zip_source_free(source);
    input.fail("it is a zip archive, as .npz and .xlsx files are, but is damaged or cut short.");
  }

  [[nodiscard]] std::vector<std::string> arrays() const {
    std::vector<std::string> names;
    for (zip_uint64_t i = 0;; ++i) {
      const char* const member = zip_get_name(zip_.get(), i, 0);
      if (member == nullptr) break;
      const std::string_view name = member;
      if (name.ends_with(suffix)) names.emplace_back(name.substr(0, name.size() - suffix.size()));
    }
    return names;
  }

  [[nodiscard]] Table read(const std::string& name) const {
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
        zip_fopen(zip_.get(), (name + std::string(suffix)).c_str(), 0), zip_fclose);
    if (!file) input_.fail("cannot open array ", quote(name), ": ", zip_strerror(zip_.get()), ".");
    Input member(input_.source() + ", array " + quote(name), [&](char* buffer, std::size_t size) {
      const zip_int64_t count = zip_fread(file.get(), buffer, size);
      if (count < 0)
        input_.fail("array ", quote(name), " is damaged: ", zip_file_strerror(file.get()), ".");
      return static_cast<std::size_t>(count);
    });
    return parse_npy(member);
  }

 private:
  static constexpr std::string_view suffix = ".npy";

  const Input& input_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, zip_discard};
};

void append_array(const Input& input, Table& table, const std::string& name, const Table& array) {
  const Matrix<double>& values = array.values;
  if (!table.columns.empty() && values.rows() != table.values.rows()) {
    input.fail("array ", quote(name), " has ", values.rows(), " rows, but those before it have ",
               table.values.rows(), ".");
  }
  table.values.conservativeResize(values.rows(), table.values.cols() + values.cols());
  table.values.rightCols(values.cols()) = values;
  for (Index i = 1; i <= values.cols(); ++i)
    table.columns.push_back(values.cols() == 1 ? name : name + std::to_string(i));
}

}  // namespace

Table parse_npz(Input& input, const std::vector<std::string>& wanted) {
  const Archive archive(input);
  const std::vector<std::string> arrays = archive.arrays();
  if (arrays.empty()) {
    input.fail(
        "it is a zip archive with no NumPy array, as an .xlsx file is. Unpack it, or export it as "
        "CSV or .npy.");
  }
  std::vector<std::size_t> all(arrays.size());
  std::iota(all.begin(), all.end(), 0);
  if (wanted.empty() && arrays.size() > 1)
    input.fail("it holds the arrays ", column_labels(arrays, all), ". Choose with --arrays.");
  for (const std::string& name : wanted) {
    if (std::ranges::count(arrays, name) == 0)
      input.fail("it has no array ", quote(name), ", but ", column_labels(arrays, all), ".");
  }
  if (wanted.size() < 2) return archive.read(wanted.empty() ? arrays[0] : wanted[0]);
  Table table;
  for (const std::string& name : wanted) append_array(input, table, name, archive.read(name));
  return table;
}
#else
Table parse_npz(Input& input, const std::vector<std::string>& /*wanted*/) {
  input.fail(
      "it is a zip archive, as .xlsx and .npz files are, and this costate was built without "
      "libzip. Unpack it, or export it as CSV or .npy.");
}
#endif

}  // namespace costate::program
