#pragma once

// The safetensors format: the length of a JSON header as eight little-endian bytes, the header,
// and then the tensors' bytes in row-major order.

#include <costate/matrix.hpp>
#include <costate/models/files/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <map>
#include <string>
#include <vector>

namespace costate {

struct Tensor {
  std::vector<Index> shape;
  Vector<double> values;
  /// Whether the file holds it as F32 or narrower, and not as F64. Either way no digit is lost in
  /// reading.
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
  if (!bytes.empty()) std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
  return values.template cast<double>();
}

template <class Stored>
void encode_values(const Vector<double>& values, std::string& bytes) {
  for (const double value : values) {
    const auto stored = static_cast<Stored>(value);
    bytes.append(reinterpret_cast<const char*>(&stored), sizeof stored);
  }
}

struct StoredType {
  std::string_view name;
  int bytes;
  Vector<double> (*decode)(std::string_view);
};
inline constexpr std::array stored_types{StoredType{"F16", 2, decode_values<Eigen::half>},
                                         StoredType{"BF16", 2, decode_values<Eigen::bfloat16>},
                                         StoredType{"F32", 4, decode_values<float>},
                                         StoredType{"F64", 8, decode_values<double>},
                                         StoredType{"I64", 8, decode_values<std::int64_t>}};

inline std::string type_complaint(const std::string& type_name) {
  return "has type " + type_name + ". Save it as F16, BF16, F32 or F64.";
}

/// A tensor as the header describes it.
struct TensorEntry {
  std::string name;
  std::string type_name;
  StoredType type{};  // Empty if it is none of stored_types.
  std::vector<Index> shape;
  std::size_t begin;
  std::size_t end;

  TensorEntry(const std::filesystem::path& path, std::string key, const nlohmann::json& entry)
      : name(std::move(key)),
        type_name(entry.at("dtype").get<std::string>()),
        begin(integer_in<std::size_t>(entry.at("data_offsets").at(0))),
        end(integer_in<std::size_t>(entry.at("data_offsets").at(1))) {
    const auto* const found = std::ranges::find(stored_types, type_name, &StoredType::name);
    if (found == stored_types.end()) {
      if (begin > end) fail_file(path, "tensor '", name, "' ends before it starts.");
      return;
    }
    type = *found;
    double bytes = type.bytes;  // In double, a damaged shape cannot overflow.
    for (const nlohmann::json& extent : entry.at("shape")) {
      if (!extent.is_number_unsigned() || extent > std::numeric_limits<int>::max())
        fail_file(path, "tensor '", name, "' has an extent that is not from 0 to 2^31 - 1.");
      bytes *= static_cast<double>(shape.emplace_back(extent.get<Index>()));
    }
    if (begin > end || bytes != static_cast<double>(end - begin)) {
      fail_file(path, "the shape of tensor '", name, "' needs ", bytes,
                " bytes, but it has those from ", begin, " to ", end, ".");
    }
  }

  [[nodiscard]] Tensor decode(std::string_view bytes) const {
    return {shape, type.decode(bytes), type.bytes <= 4};
  }
};

inline std::string read_header(const std::filesystem::path& path, InputFile& input) {
  std::uint64_t length = 0;
  const std::string start = input.read_up_to(sizeof length + 1);
  constexpr std::string_view openings = "{ \t\r\n";  // JSON may start with white space.
  if (start.size() <= sizeof length || openings.find(start.back()) == std::string_view::npos) {
    fail_file(path, "this is not a safetensors file.",
              start.starts_with("PK")
                  ? " Convert a torch.save file with safetensors.torch.save_file."
                  : "");
  }
  std::memcpy(&length, start.data(), sizeof length);
  if (length == 0 || length > most_header_bytes)
    fail_file(path, "its header claims ", length, " bytes, and the limit is ", most_header_bytes,
              ".");
  std::string header = start.back() + input.read_up_to(length - 1);
  if (header.size() < length) fail_file(path, "the file ends inside its header.");
  return header;
}

/// Sorts the entries, which must then lie end to end. Returns the bytes that they take.
inline std::size_t arrange(const std::filesystem::path& path, std::vector<TensorEntry>& entries) {
  std::ranges::sort(entries, {},
                    [](const TensorEntry& entry) { return std::pair(entry.begin, entry.end); });
  std::size_t end = 0;
  for (const TensorEntry& entry : entries) {
    if (entry.begin != end)
      fail_file(path, "tensor '", entry.name, "' starts at byte ", entry.begin,
                ", but the one before it ends at ", end, ". The file is damaged.");
    end = entry.end;
  }
  return end;
}

/// A tensor of an unknown type is an error, unless `skipped` is there to take its name and type.
inline TensorFile read_tensors(const std::filesystem::path& path,
                               std::map<std::string, std::string>* skipped) {
  InputFile input(path);
  const std::string text = read_header(path, input);
  TensorFile file;
  std::vector<TensorEntry> entries;
  try {
    const nlohmann::json header = parse_json(path, text);
    for (const auto& [name, entry] : header.items()) {
      if (name != metadata_key) {
        const TensorEntry& added = entries.emplace_back(path, name, entry);
        if (added.type.decode == nullptr && skipped == nullptr)
          fail_file(path, "tensor '", name, "' ", type_complaint(added.type_name));
      } else if (!entry.is_null()) {
        entry.get_to(file.metadata);
      }
    }
  } catch (const nlohmann::json::exception& error) {
    fail_file(path, "the safetensors header is damaged: ", error.what());
  } catch (const UsageError& error) {
    fail_file(path, "the safetensors header is damaged: ", error.what());
  }

  const std::size_t needed = arrange(path, entries);
  const auto require_length = [&](bool holds) {
    if (!holds)
      fail_file(path, "its tensors take ", needed,
                " bytes, which is not what follows the header. The file is cut short or damaged.");
  };
  if (const auto size = input.size()) require_length(*size - 8 - text.size() == needed);
  for (const TensorEntry& entry : entries) {
    const std::string bytes = input.read_up_to(entry.end - entry.begin);
    require_length(bytes.size() == entry.end - entry.begin);
    if (entry.type.decode != nullptr) {
      file.tensors[entry.name] = entry.decode(bytes);
    } else {
      (*skipped)[entry.name] = entry.type_name;
    }
  }
  require_length(input.read_up_to(1).empty());
  return file;
}

}  // namespace detail

inline TensorFile read_safetensors(const std::filesystem::path& path) {
  return detail::read_tensors(path, nullptr);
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
  // What could not be read again must not replace a file that can.
  if (length > detail::most_header_bytes)
    detail::fail_file(path, "cannot write: the header would take ", length,
                      " bytes, and the limit is ", detail::most_header_bytes, ".");
  static_cast<void>(detail::parse_json(path, text));
  detail::write_file(
      path, std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data);
}

}  // namespace costate
