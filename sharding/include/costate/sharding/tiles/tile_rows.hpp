#pragma once

// Moving rows between a batch and a tile, and dealing with those that fail.

#include <costate/dynamics/field.hpp>
#include <costate/errors.hpp>
#include <costate/sharding/tiles/refinement.hpp>
#include <costate/sharding/tiles/tiling.hpp>
#include <costate/sharding/tiles/views.hpp>
#include <costate/tile/arena.hpp>

namespace costate::detail {

struct LoadRow {
  template <class T, class Source>
  COSTATE_HD void operator()(int row, Tile<T> tile, int features, RowRange range,
                             const Source& batch) const {
    const auto& values = batch.row(range.first + smaller(row, range.count - 1));
    for (int i = 0; i < features; ++i) tile(i, row) = static_cast<T>(values[i]);
  }
};

/// Fills a tile from `batch.row(index)[feature]`. Padding lanes repeat the last row, which keeps
/// them on the ordinary path of the arithmetic.
template <class T, class Source>
COSTATE_HD void load_rows(Team auto team, Tile<T> tile, int features, RowRange range,
                          const Source& batch) {
  if (features > 0) team.for_each_row(LoadRow{}, tile, features, range, batch);
}

/// The first row that has ended a call, as plain data. Zeroed memory is no failure.
struct Failure {
  bool occurred;
  Index row;
  Outcome outcome;

  COSTATE_HD static bool is_misuse(Status status) { return status >= Status::foreign_parameter; }

  COSTATE_HD void keep_first(const Failure& other) {
    if (other.occurred && (!occurred || other.row < row)) *this = other;
  }

  void throw_if_occurred(const char* operation) const {
    if (!occurred) return;
    const RowReport& report = outcome.report;
    const StatusText text = describe(report.status);
    require(report.status != Status::wrong_shape, operation, ": ", text.cause, ": ",
            outcome.written, " for a row of ", outcome.wanted, " columns. ", text.remedy);
    require(!is_misuse(report.status), operation, ": ", text.cause, ". ", text.remedy);
    throw SolveError(operation, row, report);
  }
};

/// The rows of one tile, and how each is faring.
class TileRows {
 public:
  COSTATE_HD TileRows(Arena& arena, bool keep_good_rows, const Refinement::Settings& refinement)
      : outcomes_(arena.per_row<Outcome>()),
        was_live_(arena.row_values<float>()),
        refinement_(arena, refinement),
        lanes_(arena.lanes()),
        keep_good_rows_(keep_good_rows) {}

  [[nodiscard]] COSTATE_HD Outcome* outcomes() const { return outcomes_; }
  /// For marking the rows that are live before a pass.
  [[nodiscard]] COSTATE_HD Tile<float> was_live() const { return was_live_; }
  [[nodiscard]] COSTATE_HD const Refinement& refinement() const { return refinement_; }

  COSTATE_HD void start(Team auto team, RowRange range) const {
    team.for_each_row(Start{}, outcomes_, range.count);
  }

  /// Runs `work.forward` and `work.backward` until no row is doubtful or fails in `backward`. Such
  /// a row has added to the tile's gradient already, so the whole tile is done again. False if the
  /// call has failed before there was a gradient.
  template <class Work>
  COSTATE_HD bool differentiate(Team auto team, RowRange range, Work& work) const {
    for (bool is_repeat = false;; is_repeat = true) {
      do {
        team.for_each_row(ClearReport{}, outcomes_, is_repeat);
        if (refinement_.refines()) team.for_each_row(MarkLive{}, was_live_, outcomes_);
        work.forward(team, range);
      } while (refinement_.refines() && retries_loss(team));
      if (team.any_row(EndsCall{}, *this)) return false;
      team.for_each_row(MarkLive{}, was_live_, outcomes_);
      work.backward(team);
      team.for_each_row(CheckAccuracy{}, *this);
      if (!(keep_good_rows_ || refinement_.refines()) || !team.any_row(NeedsRepeat{}, *this))
        return true;
    }
  }

  /// Copies a tile out. Failed rows become `filler`.
  template <class T, class U>
  COSTATE_HD void store(Team auto team, RowRange range, RowsView<U> batch, Tile<T> tile,
                        U filler) const {
    if (batch.columns > 0)
      team.for_each_index(range.count, Store{}, outcomes_, range, batch, tile, filler);
  }

  COSTATE_HD void store(Team auto team, RowRange range, RowsView<RowReport> reports) const {
    if (reports.columns > 0)
      team.for_each_index(range.count, StoreReport{}, outcomes_, range, reports);
  }

  COSTATE_HD void note_failure(Team auto team, RowRange range, Failure* first) const {
    team.for_each_index(1, NoteFailure{}, *this, range, first);
  }

  // The rest reads the tile, so it belongs inside a team's operation.

  /// The sum of a feature over the live rows, in row order.
  template <class T>
  [[nodiscard]] COSTATE_HD double sum(Tile<T> tile, int feature = 0) const {
    double total = 0;
    for (int row = 0; row < lanes_; ++row) total += outcomes_[row].live ? tile(feature, row) : T(0);
    return total;
  }

  [[nodiscard]] COSTATE_HD double live_count() const {
    int count = 0;
    for (int row = 0; row < lanes_; ++row) count += outcomes_[row].live ? 1 : 0;
    return count;
  }

  [[nodiscard]] COSTATE_HD double evaluations() const {
    double total = 0;
    for (int row = 0; row < lanes_; ++row)
      total += outcomes_[row].live ? outcomes_[row].report.evaluations : 0;
    return total;
  }

  // The operations of a team, which nvcc needs to be public.

  struct Start {
    COSTATE_HD void operator()(int row, Outcome* outcomes, int count) const {
      outcomes[row] = Outcome();
      outcomes[row].live = row < count;
    }
  };

  struct ClearReport {
    COSTATE_HD void operator()(int row, Outcome* outcomes, bool is_repeat) const {
      if (!outcomes[row].live) return;
      outcomes[row].report = {};
      outcomes[row].accuracy = {};
      outcomes[row].is_repeat = is_repeat;
    }
  };

  struct MayMendLoss {
    COSTATE_HD bool operator()(int row, const TileRows& self) const {
      return self.was_live_(0, row) != 0 && self.refinement_.may_mend_loss(self.outcomes_[row]);
    }
  };

  struct Revive {
    COSTATE_HD void operator()(int row, const TileRows& self) const {
      if (!MayMendLoss{}(row, self)) return;
      self.outcomes_[row].live = true;
      self.refinement_.tighten(self.outcomes_[row]);
    }
  };

  struct CheckAccuracy {
    COSTATE_HD void operator()(int row, const TileRows& self) const {
      if (self.outcomes_[row].live) self.refinement_.check(row, self.outcomes_[row]);
    }
  };

  struct EndsCall {
    COSTATE_HD bool operator()(int row, const TileRows& self) const { return self.ends_call(row); }
  };

  struct NeedsRepeat {
    COSTATE_HD bool operator()(int row, const TileRows& self) const {
      const bool has_failed = self.was_live_(0, row) != 0 && !self.outcomes_[row].live;
      return (self.keep_good_rows_ && has_failed) ||
             self.refinement_.is_doubtful(row, self.outcomes_[row]);
    }
  };

  struct Store {
    template <class T, class U>
    COSTATE_HD void operator()(int row, const Outcome* outcomes, RowRange range, RowsView<U> batch,
                               Tile<T> tile, U filler) const {
      U* const values = batch.row(range.first + row);
      for (int i = 0; i < batch.columns; ++i)
        values[i] = outcomes[row].live ? static_cast<U>(tile(i, row)) : filler;
    }
  };

  struct StoreReport {
    COSTATE_HD void operator()(int row, const Outcome* outcomes, RowRange range,
                               RowsView<RowReport> reports) const {
      *reports.row(range.first + row) = outcomes[row].report;
    }
  };

  struct NoteFailure {
    COSTATE_HD void operator()(int /*index*/, const TileRows& self, RowRange range,
                               Failure* first) const {
      for (int row = 0; row < range.count; ++row) {
        if (self.ends_call(row))
          return first->keep_first({true, range.first + row, self.outcomes_[row]});
      }
    }
  };

 private:
  [[nodiscard]] COSTATE_HD bool retries_loss(Team auto team) const {
    if (!team.any_row(MayMendLoss{}, *this)) return false;
    team.for_each_row(Revive{}, *this);
    return true;
  }

  /// A mistake in the call ends it even with `keep_good_rows`.
  [[nodiscard]] COSTATE_HD bool ends_call(int row) const {
    const Status status = outcomes_[row].report.status;
    if (status == Status::ok || status == Status::stopped || status == Status::batch_mate)
      return false;
    return !keep_good_rows_ || Failure::is_misuse(status) || status == Status::wrong_sparsity;
  }

  Outcome* outcomes_;
  Tile<float> was_live_;
  Refinement refinement_;
  int lanes_;
  bool keep_good_rows_;
};

}  // namespace costate::detail
