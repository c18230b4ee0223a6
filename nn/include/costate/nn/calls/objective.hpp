#pragma once

// The loss of a call on a model, with its type hidden.

#include <costate/nn/losses.hpp>
#include <costate/sharding/tiles/tile_rows.hpp>

#include <type_traits>

namespace costate::detail {

/// The arguments of a loss for a whole tile.
template <class T>
struct LossTile {
  Tile<T> outputs;
  Tile<T> bars;
  int size;
  RowRange range;
  RowsView<const double> targets;
  bool masked;
  Tile<double> losses;
  Outcome* outcomes;
};

struct SeedLoss {
  template <class T, class Loss>
  COSTATE_HD void operator()(int row, const LossTile<T>& tile, const Loss& loss) const {
    Status fault = Status::ok;
    LossRow<T> own{
        tile.outputs,         tile.bars,  row, tile.size, tile.targets.row(tile.range.first + row),
        tile.targets.columns, tile.masked};
    own.observed = own.count_observed();
    const double value = tile.losses(0, row) = seed_row(loss, own, fault);
    if (fault == Status::ok && !(is_finite(value) && row_is_finite(tile.bars, tile.size, row)))
      fault = Status::non_finite_loss;
    if (fault != Status::ok) tile.outcomes[row].fail(fault, 0);
  }
};

/// A loss and its targets, which must outlive it. Without a `seed`, the call only wants the output.
template <class T, class SomeTeam>
struct Objective {
  const void* loss = nullptr;
  PairStorage targets = {};
  void (*seed)(const SomeTeam&, const void* loss, const LossTile<T>&) = nullptr;
  void (*check)(const void* loss, int outputs, const HostTargets& targets) = nullptr;
  bool penalises_gradient = false;
  bool averages = true;

  Objective() = default;

  template <class Loss>
  Objective(const Loss& given, const PairStorage& rows)
      : loss(&given),
        targets(rows),
        penalises_gradient(std::is_same_v<Loss, GradientPenalty>),
        averages(!std::is_same_v<Loss, GivenCotangent>) {
    static_assert(SomeTeam::has_packs || std::is_trivially_copyable_v<Loss>,
                  "A loss is copied to the GPU byte by byte, so it must be trivially copyable. "
                  "Pass data as the targets");
    seed = [](const SomeTeam& team, const void* own, const LossTile<T>& tile) {
      team.for_each_index(tile.range.count, SeedLoss{}, tile, *static_cast<const Loss*>(own));
    };
    check = [](const void* own, int outputs, const HostTargets& values) {
      check_targets(*static_cast<const Loss*>(own), outputs, values);
    };
  }
};

}  // namespace costate::detail
