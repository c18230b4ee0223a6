#include "commands/command_line.hpp"

#include <costate/errors.hpp>
#include <costate/version.hpp>

#include <csignal>
#include <exception>
#include <iostream>
#include <new>

#include "commands/flags.hpp"
#include "commands/spellings.hpp"
#include "runtime/launch.hpp"

namespace costate::program {
namespace {

/// A run that is resumed keeps the flags that it had.
template <class Arguments>
void complete(CLI::App& command, Arguments& arguments) {
  if constexpr (std::is_same_v<Arguments, TrainArguments>) {
    arguments.deciding_flags =
        complete_flags(command, arguments.resume ? flags_to_resume(arguments.out) : Flags{});
  }
}

void parse_words(CLI::App& app, std::vector<std::string> words) {
  std::ranges::reverse(words);  // As CLI11 takes them.
  app.parse(words);
}

int run_command(const std::vector<std::string>& words, const Launch& launch) {
  CLI::App app("Train and use continuous normalizing flows.", "costate");
  app.set_version_flag("--version", "costate " COSTATE_VERSION);
  app.option_defaults()->always_capture_default();
  app.require_subcommand(0, 1);

  int status = 0;
  const auto add = [&]<class Taken>(const char* name, const char* summary,
                                    int (*command)(Taken, const Launch&)) {
    using Arguments = std::remove_cvref_t<Taken>;
    const auto arguments = std::make_shared<Arguments>();
    CLI::App& subcommand = *app.add_subcommand(name, summary);
    add_flags(subcommand, *arguments);
    subcommand.callback([&, name, arguments, command] {
      complete(*app.get_subcommand(name), *arguments);
      status = command(*arguments, launch);
    });
  };
  add("train", "Fit a flow to data", run_train);
  add("score", "Print the log density of each row", run_score);
  add("sample", "Draw rows from a model", run_sample);
  add("encode", "Map rows to the standard normal distribution", run_encode);
  add("decode", "Map rows back from the standard normal distribution", run_decode);
  add("plot", "Draw the marginals and pairs of data and samples", run_plot);
  add("check", "Test the gradient against finite differences and one worker", run_check);
  add("bench", "Time the gradient by solver, adjoint and workers", run_bench);
  add("import", "Convert an FFJORD state dict", run_import);
  app.add_subcommand("devices", "List what can be computed on")->callback([&] {
    status = run_devices();
  });

  constexpr int bad_usage = 2;
  try {
    parse_words(app, in_own_spelling(words));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : bad_usage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return bad_usage;
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output.");
  return status;
}

}  // namespace

int run_program(const std::vector<std::string>& words) {
  // A write past `ulimit -f` then fails as one to a full disk does.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  const Launch launch;
  try {
    return run_command(words, launch);
  } catch (const std::bad_alloc&) {
    launch.fail("out of memory. Use fewer rows or a smaller model.");
  } catch (const std::exception& error) {
    launch.fail(error.what());
  }
  return 1;
}

template <class Arguments>
Arguments parse_arguments(std::vector<std::string> words) {
  CLI::App command;
  Arguments arguments;
  add_flags(command, arguments);
  try {
    parse_words(command, std::move(words));
    complete(command, arguments);
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  return arguments;
}

template TrainArguments parse_arguments(std::vector<std::string>);
template DensityArguments parse_arguments(std::vector<std::string>);
template SampleArguments parse_arguments(std::vector<std::string>);

}  // namespace costate::program
