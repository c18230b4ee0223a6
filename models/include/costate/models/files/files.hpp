#pragma once

#include <costate/errors.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>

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

class InputFile {
 public:
  explicit InputFile(std::filesystem::path path)
      : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rb")) {
    if (!file_) fail_file(path_, "cannot open: ", last_system_error(), ".");
  }

  /// Unknown for a pipe or a device.
  [[nodiscard]] std::optional<std::uintmax_t> size() const {
    struct stat status{};
    if (fstat(fileno(file_.get()), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    return static_cast<std::uintmax_t>(status.st_size);
  }

  /// Returns the number of bytes read, which is less than `count` only at the end.
  std::size_t read(char* buffer, std::size_t count) {
    const std::size_t found = std::fread(buffer, 1, count, file_.get());
    if (std::ferror(file_.get()) != 0) fail_file(path_, "cannot read: ", last_system_error(), ".");
    return found;
  }

  /// Memory grows with what is there, so a damaged count costs none.
  std::string read_up_to(std::size_t count) {
    std::string bytes;
    for (std::size_t held = 0; held == bytes.size() && held < count;) {
      const std::size_t piece = std::min(count - held, std::size_t{1} << 16);
      bytes.resize(held + piece);
      bytes.resize(held + read(&bytes[held], piece));
      held += piece;
    }
    return bytes;
  }

 private:
  std::filesystem::path path_;
  File file_;
};

inline std::string read_file(const std::filesystem::path& path) {
  return InputFile(path).read_up_to(SIZE_MAX);
}

inline void write_all(const std::filesystem::path& path, std::FILE* file, std::string_view bytes) {
  if (file == nullptr || std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size() ||
      std::fflush(file) != 0) {
    fail_file(path, "cannot write: ", last_system_error(), ".");
  }
}

/// The file that writing to `path` replaces, through any links. Empty if there can be none.
inline std::filesystem::path target_of(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
}

/// A file beside its target, which goes away unless it takes the target's place.
class Replacement {
 public:
  explicit Replacement(const std::filesystem::path& path)
      : path_(path),
        target_(target_of(path)),
        temporary_(
            message(target_.string(), ".", getpid(), "-", std::this_thread::get_id(), suffix)),
        file_(target_.empty() ? nullptr : std::fopen(temporary_.c_str(), "wb")) {}
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (file_) std::filesystem::remove(temporary_, ignored_);
  }

  /// Removes those that killed processes have left. Nobody else may be writing to `path`.
  static void remove_stale(const std::filesystem::path& path) {
    const std::filesystem::path target = target_of(path);
    const std::string prefix = target.filename().string() + ".";
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(target.parent_path(), ignored)) {
      const std::string name = entry.path().filename();
      if (name.starts_with(prefix) && is_temporary_ending(name.substr(prefix.size())))
        std::filesystem::remove(entry.path(), ignored);
    }
  }

  /// Returns once the bytes are on the disk.
  void write(std::string_view bytes) const {
    write_all(path_, file_.get(), bytes);
    if (fsync(fileno(file_.get())) != 0)
      fail_file(path_, "cannot write: ", last_system_error(), ".");
  }

  void commit() {
    namespace fs = std::filesystem;
    if (const fs::file_status old = fs::status(target_, ignored_); fs::exists(old))
      fs::permissions(temporary_, old.permissions(), ignored_);
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0)
      fail_file(path_, "cannot write: ", last_system_error(), ".");
    // The new name outlasts a power cut only once the folder is on the disk too.
    const File folder(std::fopen(target_.parent_path().c_str(), "r"));
    if (folder) fsync(fileno(folder.get()));
  }

 private:
  static constexpr const char* suffix = ".partial";

  /// A process, a dash, a thread and the suffix.
  static bool is_temporary_ending(std::string_view text) {
    constexpr const char* digits = "0123456789";
    const std::size_t dash = text.find_first_not_of(digits);
    if (dash == 0 || dash == std::string_view::npos || text[dash] != '-') return false;
    const std::size_t end = text.find_first_not_of(digits, dash + 1);
    return end > dash + 1 && end != std::string_view::npos && text.substr(end) == suffix;
  }

  std::error_code ignored_;
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  File file_;
};

/// Whether `descriptor` is open on the file that `path` names now.
inline bool is_open_as(const std::filesystem::path& path, int descriptor) {
  struct stat named{};
  struct stat opened{};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

/// Whether `path` is the file or pipe behind standard output. Devices, such as a terminal or
/// /dev/null, do not count: they can be shared.
inline bool is_standard_output(const std::filesystem::path& path) {
  std::error_code ignored;
  return is_open_as(path, STDOUT_FILENO) && !std::filesystem::is_character_file(path, ignored);
}

/// Opening standard output's file anew would empty it, and write at a position of its own.
inline File open_for_writing(const std::filesystem::path& path, const char* mode) {
  return File(is_standard_output(path) ? fdopen(dup(STDOUT_FILENO), "w")
                                       : std::fopen(path.c_str(), mode));
}

/// Renaming over a pipe or a device would destroy it, and cut standard output off from its file.
inline bool is_replaceable(const std::filesystem::path& path) {
  if (is_standard_output(path)) return false;
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  return !std::filesystem::exists(status) || std::filesystem::is_regular_file(status);
}

/// Replaces the file in one move, so it holds either its old bytes or all of the new ones.
inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  if (!is_replaceable(path)) return write_all(path, open_for_writing(path, "wb").get(), bytes);
  Replacement replacement(path);
  replacement.write(bytes);
  replacement.commit();
}

}  // namespace costate::detail
