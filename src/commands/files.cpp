#include "commands/files.hpp"

#include <costate/models/detail/files.hpp>
#include <costate/sharding/detail/agreement.hpp>

#include <iostream>

namespace costate::program {
namespace {

void check_writable(const std::string& path, const std::vector<std::string>& inputs) {
  namespace fs = std::filesystem;
  detail::require(!path.empty(), "the name of an output file is empty.");
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) detail::fail_file(path, "cannot write: it is a directory.");
  const fs::path target = fs::weakly_canonical(fs::absolute(path), ignored);
  for (const std::string& input : inputs) {
    if (input.empty()) continue;
    if (fs::weakly_canonical(fs::absolute(input), ignored) == target ||
        fs::equivalent(input, path, ignored)) {
      detail::fail_file(path,
                        "this command uses that file for something else, and would overwrite it.");
    }
  }
  // A rename would replace a file that is write-protected.
  if (fs::exists(path, ignored) && access(path.c_str(), W_OK) != 0)
    detail::fail_file(path, "cannot write: ", detail::last_system_error(), ".");
  // Permissions do not show a full disk, or a folder in which no file can be made.
  if (detail::is_replaceable(path)) detail::Replacement(path).write(" ");
}

}  // namespace

Table read_data(const std::string& source, const ColumnChoice& choice, ToyDraw toy,
                const ReadArguments& arguments) {
  ReadOptions options{arguments.drop_missing};
  if (!arguments.decimal.empty())
    options.decimal = arguments.decimal == "comma" ? Decimal::comma : Decimal::point;
  Table table = read_table(source, choice, toy, options);
  for (const std::string& remark : table.remarks) std::cerr << source << ": " << remark << '\n';
  return table;
}

void claim_outputs(const Processes& processes,
                   const std::vector<std::optional<std::string>>& outputs,
                   const std::vector<std::string>& inputs) {
  detail::together(processes, [&] {
    if (processes.rank() != 0) return;
    std::vector<std::string> taken = inputs;
    for (const auto& output : outputs) {
      if (!output) continue;
      check_writable(*output, taken);
      taken.push_back(*output);
      if (detail::is_standard_output(*output)) std::cout.rdbuf(std::cerr.rdbuf());
    }
  });
}

}  // namespace costate::program
