#include "commands/outputs.hpp"

#include <costate/sharding/workers/agreement.hpp>

#include <sys/file.h>
#include <array>
#include <iostream>

#include "commands/checkpoint.hpp"
#include "plot/canvas.hpp"
#include "runtime/host.hpp"

namespace costate::program {
namespace {

namespace fs = std::filesystem;

/// Empty unless it is a safetensors file. The tensors are not read.
nlohmann::json metadata_of(const std::string& path) {
  detail::InputFile input(path);
  try {
    return detail::parse_json(path, detail::read_header(path, input))
        .value(detail::metadata_key, nlohmann::json::object());
  } catch (const FileError&) {
    return nlohmann::json::object();
  }
}

bool is_of_kind(const std::string& path, FileKind kind) {
  if (kind == FileKind::rows) return false;
  const std::string start = detail::InputFile(path).read_up_to(32);
  if (kind == FileKind::picture) return start.starts_with("\x89PNG");
  if (kind == FileKind::metrics) {
    return start.starts_with(R"({"event":"start","step":)") ||
           start.starts_with(R"({"event":"resume","step":)");
  }
  try {
    const nlohmann::json metadata = metadata_of(path);
    if (metadata.at("format") !=
        (kind == FileKind::gradient ? gradient_format : detail::flow_format.name))
      return false;
    if (kind == FileKind::model || kind == FileKind::gradient) return true;
    const auto notes = detail::parse_description(path, metadata.at("model").get<std::string>())
                           .at("notes")
                           .get<Notes>();
    return kind == FileKind::checkpoint ? is_checkpoint(notes) : notes.empty();
  } catch (const nlohmann::json::exception&) {
    return false;
  }
}

void require_writable(const std::string& path, const std::vector<std::string>& taken) {
  detail::require(!path.empty(), "the name of an output file is empty.");
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) detail::fail_file(path, "cannot write: it is a directory.");
  for (const std::string& other : taken) {
    if (other.empty()) continue;
    if (detail::target_of(other) == detail::target_of(path) ||
        fs::equivalent(other, path, ignored)) {
      detail::fail_file(path,
                        "this command uses that file for something else, and would overwrite it.");
    }
  }
  // A rename would replace a file that is write-protected.
  if (fs::exists(path, ignored) && access(path.c_str(), W_OK) != 0)
    detail::fail_file(path, "cannot write: ", detail::last_system_error(), ".");
}

void require_own_kind(const std::string& path, FileKind kind) {
  constexpr std::array names{
      "a costate model",   "a checkpoint", "an imported model", "a saved gradient", "a PNG picture",
      "a file of metrics", "empty"};
  if (!holds_other_than(path, kind)) return;
  detail::fail_file(path, "it exists, and is not ", names.at(static_cast<std::size_t>(kind)),
                    ". Choose another name, or give --force to replace it.");
}

// The output itself cannot carry the lock: it is replaced by renaming, and may not exist yet.
OutputLock lock_output(const std::string& output) {
  fs::path path = detail::target_of(output);
  path.replace_filename("." + path.filename().string() + ".costate-lock");
  detail::File file;
  // A run that ends meanwhile removes the file that was opened, and a lock on that stops nobody.
  do {
    file.reset(std::fopen(path.c_str(), "a"));
    if (!file) detail::fail_file(output, "cannot write: ", detail::last_system_error(), ".");
    if (flock(fileno(file.get()), LOCK_EX | LOCK_NB) == 0) continue;
    if (errno == EWOULDBLOCK) {
      detail::fail_file(output,
                        "another run is writing it. Wait for that run, or choose another name.");
    }
    // Some clusters' file systems have no locks, which must not keep a run from starting.
    const std::string cause = detail::last_system_error();
    messages() << "Warning: " << output << " cannot be locked: " << cause
               << ". Let no other run write it.\n";
    break;
  } while (!detail::is_open_as(path, fileno(file.get())));
  return {file.release(), [path](std::FILE* locked) {
            std::error_code ignored;
            fs::remove(path, ignored);
            detail::CloseFile()(locked);
          }};
}

}  // namespace

bool holds_anything(const std::string& path) {
  std::error_code ignored;
  return detail::is_replaceable(path) && fs::exists(path, ignored) && !fs::is_empty(path, ignored);
}

bool holds_other_than(const std::string& path, FileKind kind) {
  return holds_anything(path) && !is_of_kind(path, kind);
}

std::vector<OutputLock> claim_outputs(const Processes& processes,
                                      const std::vector<Output>& outputs,
                                      const std::vector<std::string>& inputs, bool force) {
  std::vector<OutputLock> locks;
  detail::together(processes, [&] {
    if (processes.rank() != 0) return;
    std::vector<std::string> taken = inputs;
    for (const auto& [path, kind] : outputs) {
      if (!path) continue;
      detail::require(kind != FileKind::picture || can_draw,
                      "a picture needs Cairo, and this costate was built without it.");
      require_writable(*path, taken);
      taken.push_back(*path);
      if (detail::is_standard_output(*path)) std::cout.rdbuf(std::cerr.rdbuf());
      if (!detail::is_replaceable(*path)) continue;
      locks.push_back(lock_output(*path));
      if (!force) require_own_kind(*path, kind);
      detail::Replacement::remove_stale(*path);
      // Permissions do not show a full disk.
      detail::Replacement(*path).write(" ");
    }
  });
  return locks;
}

}  // namespace costate::program
