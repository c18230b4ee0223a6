#pragma once

#include <costate/errors.hpp>

#include <fcntl.h>
#include <unistd.h>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace costate::detail {

template <class... Parts>
[[noreturn]] void fail_file(const std::filesystem::path& path, const Parts&... parts) {
  throw FileError(message(path.string(), ": ", parts...));
}

inline std::string last_system_error() { return std::generic_category().message(errno); }

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

inline std::string read_file(const std::filesystem::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail_file(path, "cannot open: ", last_system_error(), ".");
  std::string bytes;
  char buffer[1 << 16];
  while (std::feof(file.get()) == 0) {
    bytes.append(buffer, std::fread(buffer, 1, sizeof buffer, file.get()));
    if (std::ferror(file.get()) != 0) fail_file(path, "cannot read: ", last_system_error(), ".");
  }
  return bytes;
}

inline void write_all(const std::filesystem::path& path, std::FILE* file, std::string_view bytes) {
  if (file == nullptr || std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size() ||
      std::fflush(file) != 0) {
    fail_file(path, "cannot write: ", last_system_error(), ".");
  }
}

/// Replaces the file in one move, so it holds either its old bytes or all of the new ones.
inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status existing = fs::status(path, ignored);
  // Renaming over a pipe or a device would destroy it.
  if (fs::exists(existing) && !fs::is_regular_file(existing)) {
    write_all(path, File(std::fopen(path.c_str(), "wb")).get(), bytes);
    return;
  }

  const fs::path target = fs::exists(existing) ? fs::canonical(path) : path;
  const fs::path temporary = message(target.string(), ".", getpid(), ".partial");
  try {
    const File file(std::fopen(temporary.c_str(), "wb"));
    write_all(path, file.get(), bytes);
    if (fs::exists(existing)) fs::permissions(temporary, existing.permissions(), ignored);
    if (fsync(fileno(file.get())) != 0 || std::rename(temporary.c_str(), target.c_str()) != 0) {
      fail_file(path, "cannot write: ", last_system_error(), ".");
    }
  } catch (...) {
    fs::remove(temporary, ignored);
    throw;
  }
}

}  // namespace costate::detail
