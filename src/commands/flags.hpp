#pragma once

// The flags of each command. docs/program.md describes them.

#include <CLI/CLI.hpp>

#include "commands/arguments.hpp"

namespace costate::program {

void add_flags(CLI::App& command, TrainArguments& to);
void add_flags(CLI::App& command, MapArguments& to);
void add_flags(CLI::App& command, DensityArguments& to);
void add_flags(CLI::App& command, PlotArguments& to);
void add_flags(CLI::App& command, SampleArguments& to);
void add_flags(CLI::App& command, CheckArguments& to);
void add_flags(CLI::App& command, BenchArguments& to);
void add_flags(CLI::App& command, ImportArguments& to);

/// Gives a parsed `train` those of the `earlier` flags that it lacks. Returns its deciding flags.
Flags complete_flags(CLI::App& train, const Flags& earlier);

}  // namespace costate::program
