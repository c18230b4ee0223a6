// A libFuzzer target for each reader, chosen by COSTATE_FUZZ. Any exception but FileError is a
// finding.

#include <sys/mman.h>

#include <cstdlib>

#include <costate/models/model_file.hpp>
#include <costate/models/network_file.hpp>

#include "data/input.hpp"
#include "data/table.hpp"

namespace costate::test {
namespace {

void read_data(const std::string& bytes) {
  // The length picks the options, so that the bytes stay a plain file.
  const std::size_t choice = bytes.size();
  const program::Table table = read_table(
      program::Input("f", bytes),
      {choice % 5 == 0 ? std::vector<std::string>{"b", "1"} : std::vector<std::string>{}},
      {choice % 2 == 0, static_cast<program::Decimal>(choice % 3)});
  if (!table.values.allFinite() ||
      (!table.columns.empty() && std::ssize(table.columns) != table.values.cols()))
    std::abort();
}

/// A mutation seldom leaves the header's length right, so it is mended for inputs of even size.
void read_model(std::string bytes) {
  if (const std::size_t end = bytes.find("]}}");
      end != std::string::npos && end > 8 && bytes.size() % 2 == 0) {
    const std::uint64_t length = std::min(bytes.find_first_not_of(' ', end + 3), bytes.size()) - 8;
    std::memcpy(bytes.data(), &length, sizeof length);
  }
  static const int file = memfd_create("model", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  const std::string path = detail::message("/proc/self/fd/", file);
  if (bytes.find("costate") == std::string::npos) {
    static_cast<void>(import_ffjord(path, LayerType::concat, Activation::tanh));
  } else if (bytes.find("costate.network") != std::string::npos) {
    Parameters<float> parameters;
    static_cast<void>(load_network(path, parameters));
  } else {
    static_cast<void>(load_model(path));
  }
}

void read(std::string_view reader, const std::string& bytes) {
  if (reader == "model") return read_model(bytes);
  // Each keeps to its own format, lest all drift to the text reader.
  using namespace std::string_literals;
  static const std::map<std::string_view, std::string> starts{
      {"text", ""}, {"npy", "\x93NUMPY"}, {"idx", "\0\0"s}, {"gzip", "\x1F\x8B"}};
  if (bytes.starts_with(starts.at(reader))) read_data(bytes);
}

}  // namespace
}  // namespace costate::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const char* const reader = std::getenv("COSTATE_FUZZ");  // NOLINT(concurrency-mt-unsafe)
  try {
    costate::test::read(reader != nullptr ? reader : "text", {data, size});
  } catch (const costate::FileError&) {
    return 0;
  }
  return 0;
}
