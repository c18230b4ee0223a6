#pragma once

#include <costate/models/flows/check_flow_gradient.hpp>

#include "runtime/backend.hpp"

namespace costate::program {

template <class T, class Devices>
class FlowCallsOn final : public FlowCalls<T> {
 public:
  explicit FlowCallsOn(Devices devices) : devices_(std::move(devices)) {}

  [[nodiscard]] Index tiles(const Flow<T>& flow, const Options& options,
                            Index rows) const override {
    return detail::whole_tiling(devices_, detail::Access::workload(flow), options, rows).tiles();
  }
  [[nodiscard]] RowShare local_rows(const Flow<T>& flow, Index rows,
                                    const FlowOptions& options) const override {
    return costate::local_rows(devices_, flow, rows, options);
  }
  [[nodiscard]] Vector<double> log_density(const Flow<T>& flow, const Rows& rows,
                                           const FlowOptions& options) const override {
    return costate::log_density(devices_, flow, rows, options);
  }
  [[nodiscard]] Matrix<double> sample_given(const Flow<T>& flow, const Matrix<double>& conditions,
                                            std::uint64_t seed,
                                            const FlowOptions& options) const override {
    return costate::sample_given(devices_, flow, conditions, seed, options);
  }
  [[nodiscard]] FlowGradient<T> loss_gradient(const Flow<T>& flow, const Rows& rows,
                                              const FlowOptions& options) const override {
    return costate::loss_gradient(devices_, flow, rows, options);
  }
  [[nodiscard]] GradientCheck check_gradient(
      const Flow<T>& flow, const Rows& rows, const FlowOptions& options,
      const std::function<void(std::size_t)>& on_block) const override {
    return detail::check_flow_gradient(devices_, flow, rows, options, on_block);
  }
  [[nodiscard]] Trainer<T> trainer(Flow<T>& flow, Optimizer<T> optimizer,
                                   const FlowOptions& options) const override {
    return Trainer<T>(devices_, flow, std::move(optimizer), options);
  }

 private:
  Devices devices_;
};

template <class Devices>
Backend backend_on(const Devices& devices) {
  return {engine_of(devices).processes(),
          devices.workers(),
          {std::make_unique<FlowCallsOn<float, Devices>>(devices),
           std::make_unique<FlowCallsOn<double, Devices>>(devices)},
          [devices] { return engine_of(devices).all_reduce_seconds(); }};
}

}  // namespace costate::program
