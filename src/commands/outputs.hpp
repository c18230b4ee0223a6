#pragma once

// Makes sure, before a command does its work, that it may write its outputs.

#include <costate/models/files/files.hpp>
#include <costate/sharding/workers/processes.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace costate::program {

/// A checkpoint is a model too, and so is an imported one, which no run has trained since. No file
/// counts as `rows`, since those that a command has written look like anybody's data.
enum class FileKind : std::uint8_t {
  model,
  checkpoint,
  imported,
  gradient,
  picture,
  metrics,
  rows
};

/// The `format` in the metadata of a gradient's file.
inline constexpr const char* gradient_format = "costate.gradient";

/// Whether writing to `path` would destroy anything.
bool holds_anything(const std::string& path);

/// The same, but a file of that `kind` does not count.
bool holds_other_than(const std::string& path, FileKind kind);

struct Output {
  std::optional<std::string> path;
  FileKind kind;
};

/// Keeps other runs from writing a file. The system lets go of it however the process ends.
using OutputLock = std::shared_ptr<std::FILE>;

/// Fails now if an output could not be written later, is another run's, or would destroy an input,
/// another output or, unless `force`, a file of another kind. Keep the locks until all is written.
/// Only the first process writes, so only its view of the files counts. If one of them is standard
/// output, what the command prints goes to standard error from here on.
[[nodiscard]] std::vector<OutputLock> claim_outputs(const Processes& processes,
                                                    const std::vector<Output>& outputs,
                                                    const std::vector<std::string>& inputs,
                                                    bool force);

}  // namespace costate::program
