#pragma once

// Evaluating a flow: log densities, the map to and from its base distribution, and samples.

#include <costate/models/flows/flow_call.hpp>

#include <costate/sharding/cpu.hpp>

#include <cstdint>
#include <vector>

namespace costate {

/// Rows of data in the base distribution. A failed row is NaN in both. One outside the bounds of
/// the flow's transform has a log density of minus infinity, and a z of NaN.
struct Encoded {
  Matrix<double> z;
  Vector<double> log_density;
  std::vector<RowReport> reports;
};

namespace detail {

enum class Direction : std::uint8_t { to_base, to_data };

template <class Chain>
struct FlowMapTask : Chain::Task {
  Direction direction;
  RowsView<double> z;
  RowsView<double> log_density;
  RowsView<RowReport> reports;

  struct Work : Chain::MapTile {
    const FlowMapTask& task;

    COSTATE_HD Work(Arena& arena, const FlowMapTask& given)
        : Chain::MapTile(arena, given), task(given) {}

    COSTATE_HD bool run(Team auto team, RowRange range) {
      if (task.direction == Direction::to_base) {
        this->forward(team, range);
      } else {
        this->invert(team, range);
      }
      this->rows.store(team, range, task.z, this->z(), not_a_number<double>());
      this->rows.store(team, range, task.log_density, this->totals(), not_a_number<double>());
      this->rows.store(team, range, task.reports);
      return true;
    }
  };
};

template <class T, class Chain>
class FlowMapJob : private OwnSnapshot<T>, public FlowJob<T, Chain> {
 public:
  using Task = FlowMapTask<Chain>;

  FlowMapJob(const char* operation, const Flow<T>& flow, const Rows& input,
             const FlowOptions& options, Direction direction)
      : FlowJob<T, Chain>(operation, flow, this->values, {Access::inner(input)}, options,
                          Random(options.noise_seed), /*differentiable=*/false),
        direction_(direction),
        result_{Matrix<double>(input.rows(), flow.features()), Vector<double>(input.rows()),
                std::vector<RowReport>(static_cast<std::size_t>(input.rows()))} {
    if (!this->transforms_rows()) return;
    Matrix<double>& rows = this->take_rows();
    if (direction == Direction::to_base) {
      this->transform_rows();
    } else {
      for (Index row = 0; row < rows.rows(); ++row) this->transform().map_conditions(&rows(row, 0));
    }
  }

  template <class Memory>
  Task bind(Memory& memory) {
    return {this->bind_flow(memory), direction_, output_to(memory, result_.z),
            memory.output(result_.log_density.data(), 1), memory.output(result_.reports.data(), 1)};
  }

  Encoded finish(const double* /*totals*/, const Tiling& /*tiling*/) {
    if (direction_ == Direction::to_data) restore_units();
    for (const Index row : this->rows_outside()) {
      result_.z.row(row).setConstant(not_a_number<double>());
      result_.log_density[row] = minus_infinity();
    }
    return std::move(result_);
  }

 private:
  void restore_units() {
    Matrix<double>& data = result_.z;
    const Standardization& units = this->flow().standardization();
    data.array().rowwise() *= units.scale.head(data.cols()).transpose().array();
    data.rowwise() += units.mean.head(data.cols()).transpose();
    Matrix<double>& rows = this->given_rows();
    for (Index row = 0; row < rows.rows(); ++row) {
      std::copy_n(&data(row, 0), data.cols(), &rows(row, 0));
      this->transform().invert(&rows(row, 0));
      std::copy_n(&rows(row, 0), data.cols(), &data(row, 0));
    }
  }

  Direction direction_;
  Encoded result_;
};

template <class T, DeviceSet Devices>
Encoded map_rows(const Devices& devices, const char* operation, const Flow<T>& flow,
                 const Rows& rows, const FlowOptions& options, Direction direction) {
  return with_chain<HostTeamOf<Devices>>(flow, [&]<class Chain>(std::type_identity<Chain>) {
    return run_job<FlowMapJob<T, Chain>>(devices, operation, flow, rows, options, direction);
  });
}

}  // namespace detail

/// Maps each row of `data` to the standard normal base, and gives its log density in nats.
template <class T, detail::DeviceSet Devices>
Encoded encode(const Devices& devices, const Flow<T>& flow, const Rows& data,
               const FlowOptions& options = {}) {
  return detail::map_rows(devices, "encode", flow, data, options, detail::Direction::to_base);
}

template <class T, detail::DeviceSet Devices>
Vector<double> log_density(const Devices& devices, const Flow<T>& flow, const Rows& data,
                           const FlowOptions& options = {}) {
  return detail::map_rows(devices, "log_density", flow, data, options, detail::Direction::to_base)
      .log_density;
}

/// The inverse of `encode`. A row of `z` ends in its conditions, in the units of the data.
template <class T, detail::DeviceSet Devices>
Matrix<double> decode(const Devices& devices, const Flow<T>& flow, const Rows& z,
                      const FlowOptions& options = {}) {
  // The log determinant is not wanted, so its cheapest estimate will do.
  const FlowOptions cheapest{.solver = options.solver, .trace = Trace::hutchinson};
  return detail::map_rows(devices, "decode", flow, z, cheapest, detail::Direction::to_data).z;
}

/// This process's share of a batch of `rows` rows. When every process passes its share, the
/// results are the same bits as on one process.
template <class T, detail::DeviceSet Devices>
RowShare local_rows(const Devices& devices, const Flow<T>& flow, Index rows,
                    const FlowOptions& options = {}) {
  return detail::proposed_tiling(devices, detail::batch_workload(flow, options.objective),
                                 options.solver, rows)
      .share();
}

namespace detail {

/// `conditions` are those of the rows from `first` on.
template <class T, DeviceSet Devices>
Matrix<double> draw(const Devices& devices, const Flow<T>& flow, Index first,
                    const Matrix<double>& conditions, std::uint64_t seed,
                    const FlowOptions& options) {
  const Random random(seed);
  Matrix<double> z(conditions.rows(), flow.features() + conditions.cols());
  for (Index row = 0; row < z.rows(); ++row) {
    for (int i = 0; i < flow.features(); ++i) z(row, i) = random.normal(first + row, i);
  }
  z.rightCols(conditions.cols()) = conditions;
  Matrix<double> rows = decode(devices, flow, z, options);
  for (Index row = 0; row < rows.rows(); ++row)
    Access::inner(flow).transform.round_features(&rows(row, 0));
  return rows;
}

}  // namespace detail

/// The negative log density of an image, as the bits for each of its values that a code of 256
/// levels would take, or of the flow's own levels if it has them.
template <class T>
double bits_per_dimension(const Flow<T>& flow, double negative_log_density) {
  detail::require(flow.is_for_images(), "bits_per_dimension: the flow is not one of images.");
  return negative_log_density / (flow.features() * log(2.0)) +
         (flow.config().image.levels == 0 ? 8 : 0);
}

/// Draws `count` rows, of which each process gets its `local_rows`. Row i depends on the seed and
/// on i, but not on `count`.
template <class T, detail::DeviceSet Devices>
Matrix<double> sample(const Devices& devices, const Flow<T>& flow, Index count,
                      std::uint64_t seed = 0, const FlowOptions& options = {}) {
  detail::require(count >= 0, "sample: count is ", count, "; it cannot be negative.");
  detail::require(flow.conditions() == 0, "sample: the flow has conditions. Use sample_given.");
  const RowShare share = local_rows(devices, flow, count, options);
  return detail::draw(devices, flow, share.first, Matrix<double>(share.count, 0), seed, options);
}

/// Draws the features for each row of `conditions`. Every process gives all of those, and gets its
/// `local_rows`.
template <class T, detail::DeviceSet Devices>
Matrix<double> sample_given(const Devices& devices, const Flow<T>& flow, const Rows& conditions,
                            std::uint64_t seed = 0, const FlowOptions& options = {}) {
  detail::require(conditions.cols() == flow.conditions(), "sample_given: there are ",
                  conditions.cols(), " columns of conditions, but the flow has ", flow.conditions(),
                  ".");
  const RowShare share = local_rows(devices, flow, conditions.rows(), options);
  return detail::draw(devices, flow, share.first,
                      detail::to_host<double>(conditions).middleRows(share.first, share.count),
                      seed, options);
}

}  // namespace costate
