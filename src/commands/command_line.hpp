#pragma once

#include <string>
#include <vector>

#include "commands/arguments.hpp"

namespace costate::program {

/// The whole program, given the words after its name. Returns its exit status.
int run_program(const std::vector<std::string>& words);

/// The arguments of `train`, `score` or `sample`, from the words after that. Throws UsageError.
template <class Arguments>
Arguments parse_arguments(std::vector<std::string> words);

}  // namespace costate::program
