#pragma once

#include <costate/models/files/json.hpp>

#include <chrono>
#include <optional>
#include <string>

#include "runtime/host.hpp"

namespace costate::program {

/// A run's events as JSON lines. Each is written at once, so the file can be followed.
class Metrics {
 public:
  /// Without a path, it writes nothing.
  Metrics(const std::optional<std::string>& path, bool append) : path_(path.value_or("")) {
    if (!path) return;
    file_ = detail::open_for_writing(path_, append ? "a" : "w");
    detail::write_all(path_, file_.get(), append && ends_mid_line() ? "\n" : "");
  }

  void write(const char* event, std::int64_t step, const nlohmann::ordered_json& fields = {}) {
    if (!file_) return;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    nlohmann::ordered_json line{{"event", event}, {"step", step}, {"seconds", elapsed.count()}};
    if (fields.is_object()) line.update(fields);
    try {
      detail::write_all(path_, file_.get(),
                        line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
    } catch (const FileError& error) {
      // The model is worth more than its log.
      messages() << "Warning: " << error.what() << " Training goes on without metrics.\n";
      file_.reset();
    }
  }

 private:
  /// As a full disk leaves it.
  [[nodiscard]] bool ends_mid_line() const {
    if (!detail::is_replaceable(path_)) return false;
    const detail::File old(std::fopen(path_.c_str(), "r"));
    return old && std::fseek(old.get(), -1, SEEK_END) == 0 && std::fgetc(old.get()) != '\n';
  }

  std::string path_;
  detail::File file_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace costate::program
