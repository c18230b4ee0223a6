#pragma once

// The metadata of costate's own files: a format, its version, and a description in JSON.

#include <costate/models/files/layer_fields.hpp>
#include <costate/models/files/safetensors.hpp>

#include <map>
#include <string>

namespace costate::detail {

struct FileFormat {
  const char* name;
  int newest_version;
  /// What to say of such a file where another format is wanted.
  const char* if_unwanted;
  /// What to say of a foreign file where this format is wanted.
  const char* if_foreign;
};

inline constexpr FileFormat flow_format{
    "costate.flow", 2, "this is a flow, and not a network alone. Read it with load_model.",
    "this is not a costate model. Convert an FFJORD state dict with `costate import`."};
inline constexpr FileFormat network_format{
    "costate.network", 1, "this is a network, and not a flow. Read it with load_network.",
    "it describes no network. Build one, and read the values with load_parameters."};

inline nlohmann::json parse_description(const std::filesystem::path& path, std::string_view text) {
  return parse_json(path, text, most_description_depth);
}

inline std::map<std::string, std::string> metadata_for(const std::filesystem::path& path,
                                                       const FileFormat& format,
                                                       const nlohmann::json& description) {
  std::string text;
  try {
    text = description.dump();
  } catch (const nlohmann::json::exception&) {
    fail_file(path, "cannot write: a name or a note is not UTF-8.");
  }
  // What could not be read again must not replace a file that can.
  static_cast<void>(parse_description(path, text));
  return {
      {"format", format.name}, {"version", std::to_string(format.newest_version)}, {"model", text}};
}

/// Refuses a file of another format, or of a later version.
inline void require_format(const std::filesystem::path& path, TensorFile& file,
                           const FileFormat& format) {
  if (const std::string& found = file.metadata["format"]; found != format.name) {
    for (const FileFormat& other : {flow_format, network_format}) {
      if (found == other.name) fail_file(path, other.if_unwanted);
    }
    fail_file(path, format.if_foreign);
  }
  for (int version = 1; version <= format.newest_version; ++version) {
    if (file.metadata["version"] == std::to_string(version)) return;
  }
  fail_file(path, "it has format version '", file.metadata["version"],
            "', but this costate reads none past version ", format.newest_version,
            ". Use a newer costate.");
}

/// Calls `read` with the file's description, and turns what goes wrong into a FileError.
auto with_description(const std::filesystem::path& path, TensorFile& file, const auto& read) {
  try {
    return read(parse_description(path, file.metadata["model"]));
  } catch (const nlohmann::json::exception& error) {
    fail_file(path, "its description is damaged: ", error.what());
  } catch (const UsageError& error) {
    fail_file(path, error.what());
  }
}

}  // namespace costate::detail
