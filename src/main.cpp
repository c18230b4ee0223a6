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

int run(int argc, char** argv, const Launch& launch) {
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
    subcommand.callback([&, arguments, command] {
      if constexpr (std::is_same_v<Arguments, TrainArguments>) {
        arguments->deciding_flags =
            complete_flags(*app.get_subcommand("train"),
                           arguments->resume ? flags_to_resume(arguments->out) : Flags{});
      }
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
    std::vector<std::string> words = in_own_spelling({argv + std::min(argc, 1), argv + argc});
    std::ranges::reverse(words);  // As CLI11 takes them.
    app.parse(words);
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
}  // namespace costate::program

int main(int argc, char** argv) {
  // A write past `ulimit -f` then fails as one to a full disk does.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  const costate::program::Launch launch;
  try {
    return costate::program::run(argc, argv, launch);
  } catch (const std::bad_alloc&) {
    launch.fail("out of memory. Use fewer rows or a smaller model.");
  } catch (const std::exception& error) {
    launch.fail(error.what());
  }
  return 1;
}
