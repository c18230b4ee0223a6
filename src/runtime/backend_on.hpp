#pragma once

#include <costate/models/flows/check_flow_gradient.hpp>

#include <bit>

#include "runtime/backend.hpp"

namespace costate::program {

template <class T, class Devices>
class DeviceCallsOn final : public DeviceCalls<T> {
 public:
  explicit DeviceCallsOn(Devices devices) : devices_(std::move(devices)) {}

  [[nodiscard]] Index tiles(const Flow<T>& flow, const Options& options,
                            Index rows) const override {
    return detail::whole_tiling(devices_, detail::Access::workload(flow), options, rows).tiles();
  }
  [[nodiscard]] Matrix<double> map_rows(const Flow<T>& flow, const Matrix<double>& data, RowMap map,
                                        const FlowOptions& options) const override {
    const auto apply = [&](const Rows& rows, const FlowOptions& own) -> Matrix<double> {
      if (map == RowMap::log_density) return log_density(devices_, flow, rows, own);
      if (map == RowMap::encode) return encode(devices_, flow, rows, own).z;
      if (map == RowMap::decode) return decode(devices_, flow, rows, own);
      const DensityGradient found = log_density_gradient(devices_, flow, rows, own);
      Matrix<double> both(rows.rows(), 1 + flow.features());
      both.col(0) = found.log_density;
      both.rightCols(flow.features()) = found.gradient;
      return both;
    };
    return whole_batch(flow, data.rows(), options, on_share(flow, data, options, apply));
  }
  [[nodiscard]] Matrix<double> sample(const Flow<T>& flow, const Matrix<double>& conditions,
                                      std::uint64_t seed, Index first,
                                      const FlowOptions& options) const override {
    const RowShare share = local_rows(devices_, flow, conditions.rows(), options);
    return whole_batch(
        flow, conditions.rows(), options,
        detail::draw(devices_, flow, first + share.first,
                     conditions.middleRows(share.first, share.count), seed, options));
  }
  [[nodiscard]] FlowGradient<T> loss_gradient(const Flow<T>& flow, const Matrix<double>& data,
                                              const FlowOptions& options) const override {
    return on_share(flow, data, options, [&](const Rows& rows, const FlowOptions& own) {
      return costate::loss_gradient(devices_, flow, rows, own);
    });
  }
  [[nodiscard]] GradientCheck check_gradient(
      const Flow<T>& flow, const Matrix<double>& data, const FlowOptions& options,
      const std::function<void(std::size_t)>& on_block) const override {
    return on_share(flow, data, options, [&](const Rows& rows, const FlowOptions& own) {
      return detail::check_flow_gradient(devices_, flow, rows, own, on_block);
    });
  }
  [[nodiscard]] Trainer<T> trainer(Flow<T>& flow, Optimizer<T> optimizer,
                                   const FlowOptions& options) const override {
    return Trainer<T>(devices_, flow, std::move(optimizer), options);
  }
  void solve(const detail::NetworkProblem<T>& problem,
             const detail::RowStorage& states) const override {
    detail::run_job<detail::SolveJob<detail::NetworkProblem<T>>>(devices_, problem,
                                                                 detail::GivenStates{states});
  }
  [[nodiscard]] Gradient<T> backward(const detail::NetworkProblem<T>& problem,
                                     const detail::RowStorage& states,
                                     const detail::RowStorage& states_bar,
                                     const detail::GpuRows& inputs_bar) const override {
    return detail::pull_back(devices_, problem, states, states_bar,
                             Matrix<double>(problem.rows(), 0), inputs_bar);
  }

 private:
  /// Calls `action(rows, options)` with this process's share of the data and of the noise.
  [[nodiscard]] auto on_share(const Flow<T>& flow, const Matrix<double>& data, FlowOptions options,
                              const auto& action) const {
    const RowShare share = local_rows(devices_, flow, data.rows(), options);
    Matrix<double> noise;
    if (options.noise != nullptr && share.count < data.rows()) {
      noise = options.noise->middleRows(share.first, share.count);
      options.noise = &noise;
    }
    return action(data.middleRows(share.first, share.count), options);
  }

  /// Puts every process's `own` rows in their places. Adding zeros to their bits changes none.
  [[nodiscard]] Matrix<double> whole_batch(const Flow<T>& flow, Index rows,
                                           const FlowOptions& options, Matrix<double> own) const {
    detail::ProcessGroup* const group = group_of(engine_of(devices_).processes());
    if (group == nullptr) return own;
    const RowShare share = local_rows(devices_, flow, rows, options);
    Matrix<std::int64_t> bits = Matrix<std::int64_t>::Zero(rows, own.cols());
    bits.middleRows(share.first, share.count) =
        own.unaryExpr([](double value) { return std::bit_cast<std::int64_t>(value); });
    group->all_reduce_sum({bits.data(), static_cast<std::size_t>(bits.size())});
    return bits.unaryExpr([](std::int64_t word) { return std::bit_cast<double>(word); });
  }

  Devices devices_;
};

template <class Devices>
Backend backend_on(const Devices& devices) {
  return {engine_of(devices).processes(),
          devices.workers(),
          {std::make_unique<DeviceCallsOn<float, Devices>>(devices),
           std::make_unique<DeviceCallsOn<double, Devices>>(devices)},
          [devices] { return engine_of(devices).all_reduce_seconds(); }};
}

}  // namespace costate::program
