#pragma once

// Evaluating a flow: log densities, the map to and from its base distribution, and samples.

#include <costate/models/detail/flow_tile.hpp>
#include <costate/sharding/cpu.hpp>

#include <cstdint>
#include <vector>

namespace costate {

/// Rows of data in the base distribution. A failed row is NaN in both.
struct Encoded {
  Matrix<double> z;
  Vector<double> log_density;
  std::vector<RowReport> reports;
};

namespace detail {

enum class Direction : std::uint8_t { to_base, to_data };

template <class T, class SomeTeam = CpuTeam>
class FlowMapJob final : public TileJob {
 public:
  static Encoded run_on(const Cpu& devices, const Flow<T>& flow,
                        const Eigen::Ref<const Matrix<double>>& input, const FlowOptions& options,
                        Direction direction, const char* operation);

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return measure<Work>(lanes_, call_);
  }
  [[nodiscard]] SumShape sum_shape() const override { return {}; }

  void run(RowRange range, std::byte* workspace, SharedSums& /*sums*/) const override {
    Arena arena(workspace, lanes_);
    Work work(arena, call_);
    TileRows& rows = work.rows();
    rows.start(range);
    if (direction_ == Direction::to_base) {
      work.forward(input_, range);
    } else {
      work.invert(input_, range);
    }
    rows.check(call_.options.solver.keep_good_rows, call_.operation);
    rows.store(result_.z, work.z(), not_a_number<double>());
    rows.store(result_.log_density, work.log_density(), not_a_number<double>());
    rows.store(result_.reports);
  }

  void finish(const double* /*totals*/) override {}

 private:
  using Work = FlowTile<T, PlainSolve, SomeTeam>;

  FlowMapJob(const FlowCall<T>& call, const Eigen::Ref<const Matrix<double>>& input,
             Direction direction)
      : call_(call),
        input_(input),
        direction_(direction),
        lanes_(SomeTeam::template lanes_for<T>(call.tiling.tile_rows)),
        result_{Matrix<double>(input.rows(), input.cols()), Vector<double>(input.rows()),
                std::vector<RowReport>(static_cast<std::size_t>(input.rows()))} {}

  const FlowCall<T>& call_;
  const Eigen::Ref<const Matrix<double>>& input_;
  Direction direction_;
  int lanes_;
  mutable Encoded result_;  // Tiles write disjoint rows.
};

// Out of line, so that `extern template` can keep a program to one instantiation.
template <class T, class SomeTeam>
Encoded FlowMapJob<T, SomeTeam>::run_on(const Cpu& devices, const Flow<T>& flow,
                                        const Eigen::Ref<const Matrix<double>>& input,
                                        const FlowOptions& options, Direction direction,
                                        const char* operation) {
  Snapshot<T> values;
  values.take(flow.parameters(), operation);
  const FlowCall<T> call(operation, flow, values, options, input.rows(), input.cols(), false);
  FlowMapJob job(call, input, direction);
  engine_of(devices).run(job, call.tiling);
  return std::move(job.result_);
}

}  // namespace detail

/// Maps each row of `data` to the standard normal base, and gives its log density in nats.
template <class T>
Encoded encode(const Cpu& devices, const Flow<T>& flow,
               const Eigen::Ref<const Matrix<double>>& data, const FlowOptions& options = {}) {
  return detail::FlowMapJob<T>::run_on(devices, flow, data, options, detail::Direction::to_base,
                                       "log_density");
}

template <class T>
Vector<double> log_density(const Cpu& devices, const Flow<T>& flow,
                           const Eigen::Ref<const Matrix<double>>& data,
                           const FlowOptions& options = {}) {
  return encode(devices, flow, data, options).log_density;
}

/// The inverse of `encode`.
template <class T>
Matrix<double> decode(const Cpu& devices, const Flow<T>& flow,
                      const Eigen::Ref<const Matrix<double>>& z, const Options& options = {}) {
  // The log determinant is not wanted, so its cheapest estimate will do.
  const Matrix<double> no_noise = Matrix<double>::Zero(z.rows(), z.cols());
  const FlowOptions cheapest{.solver = options, .trace = Trace::hutchinson, .noise = &no_noise};
  Matrix<double> data = detail::FlowMapJob<T>::run_on(devices, flow, z, cheapest,
                                                      detail::Direction::to_data, "decode")
                            .z;
  data.array().rowwise() *= flow.standardization().scale.transpose().array();
  data.rowwise() += flow.standardization().mean.transpose();
  return data;
}

/// Draws `count` rows. Row i depends on the seed and on i, but not on `count`.
template <class T>
Matrix<double> sample(const Cpu& devices, const Flow<T>& flow, Index count, std::uint64_t seed = 0,
                      const Options& options = {}) {
  detail::require(count >= 0, "sample: count is ", count, "; it cannot be negative.");
  const Random random(seed);
  Matrix<double> z(count, flow.features());
  for (Index row = 0; row < count; ++row) {
    for (int i = 0; i < flow.features(); ++i) z(row, i) = random.normal(row, i);
  }
  return decode(devices, flow, z, options);
}

}  // namespace costate
