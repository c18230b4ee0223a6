#pragma once

// Finds each block's tensor in a file that another program may have written.

#include <costate/models/files/safetensors.hpp>
#include <costate/nn/layer.hpp>
#include <costate/registry/parameters.hpp>

#include <map>
#include <set>
#include <string>
#include <vector>

namespace costate::detail {

/// Lines of an error about one kind of fault. A file decides how many there are and how long.
class Complaints {
 public:
  template <class... Parts>
  void add(const Parts&... parts) {
    if (++count_ <= most_lines) text_ += "\n  " + shortened(message(parts...));
  }

  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] std::string text() const {
    if (count_ <= most_lines) return text_;
    return message(text_, "\n  ... and ", count_ - most_lines, " more like these.");
  }

 private:
  static constexpr std::size_t most_lines = 20;
  static constexpr std::size_t kept_at_each_end = 150;

  static std::string shortened(const std::string& line) {
    if (line.size() <= 2 * kept_at_each_end) return line;
    return line.substr(0, kept_at_each_end) + "..." + line.substr(line.size() - kept_at_each_end);
  }

  std::string text_;
  std::size_t count_ = 0;
};

class TensorMatch {
 public:
  using Names = std::map<std::string, std::string>;

  /// Throws one error with all that does not fit.
  TensorMatch(const std::filesystem::path& path, const std::vector<ParameterBlock>& blocks,
              const Names& rules, bool strict) {
    tensors_ = read_tensors(path, &other_types_).tensors;
    std::set<std::string> wanted;
    for (const ParameterBlock& block : blocks) wanted.insert(block.name);
    const Complaints renaming = rename(rules);
    for (const std::string& name : wanted) adopt_spectral_norm(name, wanted);

    Complaints missing;
    Complaints misfits;
    for (const ParameterBlock& block : blocks) {
      if (sources_.contains(block.name)) {
        check_fit(block, misfits);
      } else {
        missing.add("tensor '", block.name, "' is missing.");
      }
    }
    Complaints unused;
    for (const auto& [name, source] : sources_) {
      if (!wanted.contains(name) && !("." + name).ends_with(".num_batches_tracked"))
        unused.add(label(name), " is not used.");
      if (!wanted.contains(name) && extends_recurrent_layer(name, wanted))
        misfits.add(label(name),
                    " belongs to a further layer or direction of a recurrent layer. Give each "
                    "layer a Gru or Lstm of its own, and rename its tensors.");
    }
    if (renaming.empty() && missing.empty() && misfits.empty() && (unused.empty() || !strict))
      return;
    fail_file(path, "the tensors do not fit the blocks.", renaming.text(), missing.text(),
              misfits.text(), unused.text(),
              missing.empty() || unused.empty()
                  ? ""
                  : "\nIf only the names differ, map the file's to the blocks' with "
                    "LoadOptions::rename.");
  }

  /// By their names in the file.
  [[nodiscard]] const std::map<std::string, Tensor>& tensors() const { return tensors_; }
  [[nodiscard]] const std::string& name_in_file(const ParameterBlock& block) const {
    return sources_.at(block.name);
  }

 private:
  static bool is_prefix(const std::string& key) { return key.empty() || key.back() == '.'; }

  /// Without such a tensor as `gru.weight_hh_l1`, the blocks of `gru` would be another model.
  static bool extends_recurrent_layer(const std::string& name,
                                      const std::set<std::string>& wanted) {
    const std::size_t at = name.rfind("weight_hh_l");
    return at != std::string::npos && wanted.contains(name.substr(0, at) + "weight_hh_l0");
  }

  Complaints rename(const Names& rules) {
    Complaints complaints;
    std::set<std::string> fitted;
    const auto place = [&](const std::string& source) {
      std::string name = source;
      // A prefix sorts before what it begins, so the last rule that fits is the longest.
      for (const auto& [key, replacement] : rules) {
        if (is_prefix(key) ? !source.starts_with(key) : source != key) continue;
        name = replacement + source.substr(key.size());
        fitted.insert(key);
      }
      const auto [entry, is_new] = sources_.emplace(name, source);
      if (!is_new) {
        complaints.add("tensors '", entry->second, "' and '", source, "' both get the name '", name,
                       "'.");
      }
    };
    for (const auto& [source, tensor] : tensors_) place(source);
    for (const auto& [source, type] : other_types_) place(source);
    for (const auto& [key, replacement] : rules) {
      if (fitted.contains(key)) continue;
      complaints.add("the rule for '", key, "' matches no tensor.",
                     is_prefix(key) ? "" : " A prefix must end with a dot.");
    }
    return complaints;
  }

  /// Pruning and other parametrizations use the same names for a weight that is not the layer's.
  /// So they count only if both the file and the model have the power iteration's vectors.
  void adopt_spectral_norm(const std::string& weight, const std::set<std::string>& wanted) {
    if (sources_.contains(weight) || !wanted.contains(weight + "_u")) return;
    const auto adopt = [&](const std::string& theirs, const std::string& ours) {
      if (sources_.contains(theirs) && !wanted.contains(theirs) && !sources_.contains(ours))
        sources_[ours] = sources_.extract(theirs).mapped();
    };
    const std::size_t leaf = weight.rfind('.') + 1;  // 0 if there is no dot.
    const std::string stem = weight.substr(0, leaf) + "parametrizations." + weight.substr(leaf);
    if (sources_.contains(weight + "_u")) {
      adopt(weight + "_orig", weight);
    } else if (sources_.contains(stem + ".0._u")) {
      adopt(stem + ".original", weight);
      adopt(stem + ".0._u", weight + "_u");
      adopt(stem + ".0._v", weight + "_v");
    }
  }

  void check_fit(const ParameterBlock& block, Complaints& misfits) const {
    const std::string& source = name_in_file(block);
    if (const auto type = other_types_.find(source); type != other_types_.end()) {
      misfits.add(label(block.name), " ", type_complaint(type->second));
    } else if (const auto& shape = tensors_.at(source).shape; shape != block.shape) {
      misfits.add(label(block.name), " has shape ", shape_text(shape), " where ",
                  shape_text(block.shape), " is expected.");
    }
  }

  [[nodiscard]] std::string label(const std::string& name) const {
    const std::string& source = sources_.at(name);
    return "tensor '" + source + (source == name ? "'" : "' (as '" + name + "')");
  }

  std::map<std::string, Tensor> tensors_;
  Names other_types_;  // Of tensors that cannot be read, such as Boolean masks.
  Names sources_;      // From each tensor's new name to its name in the file.
};

}  // namespace costate::detail
