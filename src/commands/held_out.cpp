#include "commands/held_out.hpp"

#include <fmt/format.h>

#include "data/grids.hpp"
#include "runtime/host.hpp"

namespace costate::program {
namespace {

/// Whether drawing afresh picks the rows that `run` drew.
bool draws_the_same(const TrainArguments& arguments, const RunState& run,
                    std::int64_t fingerprint) {
  const auto words = [](Flags flags, const char* name) { return flags[name]; };
  return run.data_fingerprint == fingerprint &&
         std::ranges::all_of(std::array{"--seed", "--validation"}, [&](const char* name) {
           return words(run.flags, name) == words(arguments.deciding_flags, name);
         });
}

}  // namespace

Split split_rows(const TrainArguments& arguments, const History& history, Matrix<double> data,
                 std::int64_t fingerprint, Index most) {
  const Index wanted =
      std::min(most, static_cast<Index>(arguments.validation * static_cast<double>(data.rows())));
  const Random random(~arguments.seed);
  // Rows that are alike, but not by chance, are one observation, as in a Markov chain that stayed.
  const Index columns = data.cols() - (arguments.weights ? 1 : 0);
  const auto afresh = [&](bool with_copies) {
    const std::vector<Index> rows = with_copies ? draw_with_copies(data, columns, wanted, random)
                                                : draw_rows(data, wanted, random);
    return hold_out(std::move(data), rows);
  };
  if (!arguments.resume) return afresh(!is_crowded(data, columns));
  if (!history.held_out && history.unfinished &&
      draws_the_same(arguments, *history.unfinished, fingerprint))
    return afresh(false);

  const std::vector<Index> unseen =
      draw_rows(data, wanted, random, history.held_out.value_or(Vector<double>()));
  const Index found = std::ssize(unseen);
  const Index expected = history.held_out ? std::min(wanted, history.held_out->size()) : wanted;
  const bool too_few = 2 * found < expected;
  // A job that is queued again repeats the flag, when the rows are no longer new.
  if (arguments.new_data && (found == 0 || too_few)) return afresh(!is_crowded(data, columns));

  constexpr const char* advice = "If the model has seen none of these rows, give --new-data.";
  if (history.unfinished && too_few) {
    detail::fail_file(
        arguments.data, "only ", found, " of its rows are known to have been held out from the ",
        "stopped run, which is too few to tell which model is best. Give that run's data, in its ",
        "order and with its --seed and --validation, or hold out nothing with --validation 0. ",
        advice);
  }
  if (found < expected || 2 * found < wanted) {
    messages() << fmt::format(
        "Holding out {} rows and not {}, because the model may have been trained on the "
        "others. {}\n",
        found, wanted, found == 0 ? advice : "");
  }
  return hold_out(std::move(data), unseen);
}

}  // namespace costate::program
