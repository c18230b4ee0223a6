#pragma once

// The safetensors format: the length of a JSON header as eight little-endian bytes, the header,
// and then the tensors' bytes in row-major order.

#include <costate/matrix.hpp>
#include <costate/models/detail/files.hpp>

#include <nlohmann/json.hpp>

#include <bit>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace costate {

struct Tensor {
  std::vector<Index> shape;
  Vector<double> values;
  /// Whether the file holds it as F32, and not as F64. Either way no digit is lost in reading.
  bool single = false;
};

struct TensorFile {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

namespace detail {

static_assert(std::endian::native == std::endian::little);

inline constexpr const char* metadata_key = "__metadata__";

template <class Stored>
Vector<double> decode_values(std::string_view bytes) {
  Vector<Stored> values(static_cast<Index>(bytes.size() / sizeof(Stored)));
  if (!bytes.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values.template cast<double>();
}

template <class Stored>
void encode_values(const Vector<double>& values, std::string& bytes) {
  for (const double value : values) {
    const auto stored = static_cast<Stored>(value);
    bytes.append(reinterpret_cast<const char*>(&stored), sizeof stored);
  }
}

inline Tensor parse_tensor(const std::filesystem::path& path, const std::string& name,
                           const nlohmann::json& entry, std::string_view data) {
  const auto type = entry.at("dtype").get<std::string>();
  if (type != "F32" && type != "F64" && type != "I64") {
    fail_file(path, "tensor '", name, "' has type ", type, ". Save it as F32 or F64.");
  }
  Tensor tensor{entry.at("shape").get<std::vector<Index>>(), {}, type == "F32"};
  const auto begin = entry.at("data_offsets").at(0).get<std::size_t>();
  const auto end = entry.at("data_offsets").at(1).get<std::size_t>();
  if (begin > end || end > data.size()) {
    fail_file(path, "tensor '", name, "' ends at byte ", end, " of ", data.size(),
              ". The file is cut short or damaged.");
  }
  double bytes = tensor.single ? 4 : 8;  // In double, a damaged shape cannot overflow.
  for (const Index extent : tensor.shape) {
    if (extent < 0) fail_file(path, "tensor '", name, "' has a negative extent.");
    bytes *= static_cast<double>(extent);
  }
  if (bytes != static_cast<double>(end - begin)) {
    fail_file(path, "the shape of tensor '", name, "' needs ", bytes, " bytes, but it has ",
              end - begin, ".");
  }
  const std::string_view own = data.substr(begin, end - begin);
  if (type == "I64") {
    tensor.values = decode_values<std::int64_t>(own);
  } else {
    tensor.values = tensor.single ? decode_values<float>(own) : decode_values<double>(own);
  }
  return tensor;
}

}  // namespace detail

inline TensorFile read_safetensors(const std::filesystem::path& path) {
  const std::string bytes = detail::read_file(path);
  std::uint64_t length = 0;
  if (bytes.size() <= sizeof length || bytes[sizeof length] != '{') {
    detail::fail_file(path, "this is not a safetensors file.",
                      bytes.starts_with("PK")
                          ? " Convert a torch.save file with safetensors.torch.save_file."
                          : "");
  }
  std::memcpy(&length, bytes.data(), sizeof length);
  const std::string_view rest = std::string_view(bytes).substr(sizeof length);
  if (length > rest.size()) detail::fail_file(path, "the file ends inside its header.");

  TensorFile file;
  std::size_t used = 0;
  try {
    const auto header = nlohmann::json::parse(rest.substr(0, length));
    for (const auto& [name, entry] : header.items()) {
      if (name == detail::metadata_key) {
        if (!entry.is_null()) entry.get_to(file.metadata);
      } else {
        const Tensor& tensor = file.tensors[name] =
            detail::parse_tensor(path, name, entry, rest.substr(length));
        used += static_cast<std::size_t>(tensor.values.size()) * (tensor.single ? 4 : 8);
      }
    }
  } catch (const nlohmann::json::exception& error) {
    detail::fail_file(path, "the safetensors header is damaged: ", error.what());
  }
  if (used != rest.size() - length) {
    detail::fail_file(path, "its tensors take ", used, " bytes, but ", rest.size() - length,
                      " follow the header. The file is damaged.");
  }
  return file;
}

/// The same contents always give the same bytes. The file is replaced whole or not at all.
inline void write_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  auto header = nlohmann::json::object();
  if (!file.metadata.empty()) header[detail::metadata_key] = file.metadata;
  std::string data;
  // Doubles go first, which aligns every tensor for readers that map the file.
  for (const bool single : {false, true}) {
    for (const auto& [name, tensor] : file.tensors) {
      if (tensor.single != single) continue;
      Index count = 1;
      for (const Index extent : tensor.shape) count *= extent;
      detail::require(count == tensor.values.size(), "write_safetensors: the shape of '", name,
                      "' holds ", count, " values, but it has ", tensor.values.size(), ".");
      const std::size_t begin = data.size();
      (single ? detail::encode_values<float> : detail::encode_values<double>)(tensor.values, data);
      header[name] = {{"dtype", single ? "F32" : "F64"},
                      {"shape", tensor.shape},
                      {"data_offsets", {begin, data.size()}}};
    }
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const nlohmann::json::exception&) {
    detail::fail_file(path, "cannot write: a name or a metadata value is not UTF-8.");
  }
  text.append((8 - text.size() % 8) % 8, ' ');
  const std::uint64_t length = text.size();
  detail::write_file(
      path, std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data);
}

}  // namespace costate
