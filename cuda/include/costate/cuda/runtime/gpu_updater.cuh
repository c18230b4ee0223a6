#pragma once

// Training on GPUs. Each has the whole gradient after the all-reduce, and makes the same update to
// its own replica. Only the new weights and the loss go to the host, so that the caller's
// parameters are never stale.

#include <costate/cuda/gpus.hpp>
#include <costate/cuda/runtime/run.cuh>

#include <memory>
#include <vector>

namespace costate::detail {

/// A replica and its optimiser's state, as the kernels see them.
template <class T>
struct UpdateView {
  static constexpr int most_blocks = 64;

  int size;
  T* values;
  const std::uint8_t* trainable;
  T* velocity;
  T* variance;
  double* squares;  // A part of the gradient's squared norm for each block.
  JoinedSums joined;
  const MovingNormBlocks* norms;
  int norm_count;

  [[nodiscard]] __device__ double rows() const {
    return joined.values[size + FlowStatistics::live_rows];
  }
  [[nodiscard]] __device__ T slope(int i) const {
    return static_cast<T>(1 / rows() * joined.values[i]);
  }
};

/// What the host learns of a step.
struct StepReport {
  double statistics[FlowStatistics::count];
  bool updated;
};

template <class T>
__global__ __launch_bounds__(stream_threads) void measure_gradient(UpdateView<T> view) {
  __shared__ double by_warp[stream_threads / warp_size];
  double sum = 0;
  for (auto i = index_in_grid(); i < view.size; i += gridDim.x * stream_threads) {
    const double slope = view.slope(static_cast<int>(i));
    if (view.trainable[i] != 0) sum += slope * slope;
  }
  // CUB has this sum, but nvcc would parse its headers for every user's file.
  sum = warp_sum(sum);
  if (thread_index() % warp_size == 0) by_warp[thread_index() / warp_size] = sum;
  __syncthreads();
  if (thread_index() > 0) return;
  for (int warp = 1; warp < stream_threads / warp_size; ++warp) sum += by_warp[warp];
  view.squares[blockIdx.x] = sum;
}

/// Changes nothing if a row has failed or the gradient is not finite.
template <class T>
__global__ __launch_bounds__(stream_threads) void update_replica(UpdateView<T> view,
                                                                 Update<T> update,
                                                                 StepReport* report) {
  double squares = 0;
  for (unsigned block = 0; block < gridDim.x; ++block) squares += view.squares[block];
  const bool sound = view.joined.failed() == 0 && view.rows() > 0 && is_finite(squares);
  const std::int64_t first = index_in_grid();
  const std::int64_t step = std::int64_t{gridDim.x} * stream_threads;
  if (report != nullptr && first < FlowStatistics::count)
    report->statistics[first] = view.joined.values[view.size + first];
  if (report != nullptr && first == 0) report->updated = sound;
  if (!sound) return;

  const T scale = update.clipping(sqrt(squares));
  for (auto i = first; i < view.size; i += step) {
    if (view.trainable[i] == 0) continue;
    update(view.values[i], view.velocity[i], view.variance[i],
           scale * view.slope(static_cast<int>(i)));
  }
  for (int n = 0; n < view.norm_count; ++n) {
    const int mean = view.norms[n].mean.offset;
    const int variance = view.norms[n].variance.offset;
    for (auto i = first; i < view.norms[n].mean.size; i += step) {
      MovingNorm<T>::follow(view.values[mean + i], view.values[variance + i],
                            view.joined.values[mean + i], view.joined.values[variance + i],
                            view.rows());
    }
  }
}

template <class T>
class GpuUpdater final : public Updater<T> {
 public:
  GpuUpdater(cuda::Gpus devices, Optimizer<T> optimizer)
      : devices_(std::move(devices)),
        optimizer_(std::move(optimizer)),
        steps_(optimizer_.state().steps),
        norms_(gpus()),
        report_(gpus()[0].device) {
    for (const Gpu& gpu : gpus()) residents_.emplace_back(gpu.device);
  }

  [[nodiscard]] Tiling proposal(const Flow<T>& flow, const Options& options,
                                Index rows) const override {
    return proposed_tiling(devices_, Access::workload(flow), options, rows);
  }
  [[nodiscard]] std::int64_t steps() const override { return steps_; }

  std::span<const AnyRowsView> hold(const Rows& data, Matrix<double>* /*movable*/) override {
    const auto entered = engine().enter();
    const RowStorage& rows = Access::inner(data);
    data_.clear();
    engine().or_drain([&] {
      for (std::size_t i = 0; i < residents_.size(); ++i) {
        const OnDevice on(gpus()[i].device);
        Buffer& copy = residents_[i].data;
        copy.reserve(rows.bytes_of(rows.rows), purpose::data_set);
        await_rows(gpus(), gpus()[i], rows);
        copy_async(copy.get(), rows.data, rows.bytes_of(rows.rows), gpus()[i].stream.get());
        data_.push_back({copy.get(), rows.stride, 0, rows.single});
      }
      engine().synchronise();
    });
    return data_;
  }

  FlowLoss step(Flow<T>& flow, const BatchSource& batch, const FlowOptions& options,
                Random noise) override {
    const auto run = [&](auto& job, const Tiling& tiling) { return train(flow, job, tiling); };
    return with_gradient_job(devices_, run, "Trainer::step", flow, batch, options, noise,
                             gradient_);
  }

  const Optimizer<T>& optimizer() override {
    if (optimizer_.state().steps == steps_) return optimizer_;
    const auto entered = engine().enter();
    const OnDevice on(gpus()[0].device);
    typename Optimizer<T>::State state{optimizer_.config().rule, steps_, Vector<T>(state_size_),
                                       Vector<T>(state_size_)};
    engine().or_drain([&] {
      copy_async(state.velocity.data(), velocity(0), state_bytes(), gpus()[0].stream.get());
      copy_async(state.variance.data(), variance(0), state_bytes(), gpus()[0].stream.get());
      engine().synchronise();
    });
    return optimizer_ = Optimizer<T>(optimizer_.config(), std::move(state));
  }

 private:
  struct Resident {
    Buffer data;
    Buffer state;  // The velocity, then the variance.
    Buffer squares;

    explicit Resident(int device) : data(device), state(device), squares(device) {}
  };

  [[nodiscard]] GpuEngine& engine() const { return engine_of(devices_); }
  [[nodiscard]] std::span<Gpu> gpus() const { return engine().gpus(); }
  [[nodiscard]] std::size_t state_bytes() const {
    return sizeof(T) * static_cast<std::size_t>(state_size_);
  }
  [[nodiscard]] T* velocity(std::size_t index) const {
    return residents_[index].state.template get<T>();
  }
  [[nodiscard]] T* variance(std::size_t index) const { return velocity(index) + state_size_; }

  template <class Job>
  FlowLoss train(Flow<T>& flow, Job& job, const Tiling& tiling) {
    job.train_on(tiling);
    Exclusive::Entry entry =
        engine().run(job, tiling,
                     {[&] { prepare(Access::inner(flow).norms, job.call.sums.gradient); },
                      [&](std::size_t index, const JoinedSums& joined) { update(index, joined); }});
    const StepReport& report = *report_.get<StepReport>();
    const FlowLoss loss = job.loss(report.statistics, tiling);
    if (!report.updated) {
      entry.reset();
      // This names the block that is to blame.
      run_tiles(devices_, job, tiling);
      throw Error("Trainer::step: the norm of the gradient overflowed. Scale the data.");
    }
    const T* const values = engine().parameters().template mirror<T>();
    for (const ParameterBlock& block : flow.parameters().blocks()) {
      flow.parameters().edit(block.handle) =
          Eigen::Map<const Vector<T>>(values + block.handle.offset, block.handle.size);
    }
    ++steps_;
    return loss;
  }

  void prepare(std::span<const MovingNormBlocks> norms, Index size) {
    norms_.assign(std::as_bytes(norms));
    norm_count_ = static_cast<int>(norms.size());
    if (state_on_gpus_) return require_state_size(state_size_, size);
    typename Optimizer<T>::State state = optimizer_.state();
    state_size_ = size;
    fit_state(state, state_size_);
    report_.reserve(sizeof(StepReport), purpose::fixed);
    for (std::size_t i = 0; i < residents_.size(); ++i) {
      const OnDevice on(gpus()[i].device);
      residents_[i].state.reserve(2 * state_bytes(), purpose::model);
      residents_[i].squares.reserve(sizeof(double) * UpdateView<T>::most_blocks, purpose::fixed);
      copy_async(velocity(i), state.velocity.data(), state_bytes(), gpus()[i].stream.get());
      copy_async(variance(i), state.variance.data(), state_bytes(), gpus()[i].stream.get());
      preload(measure_gradient<T>);
      preload(update_replica<T>);
    }
    engine().synchronise();
    state_on_gpus_ = true;
  }

  void update(std::size_t index, const JoinedSums& joined) const {
    const UpdateView<T> view{static_cast<int>(state_size_),
                             engine().parameters().template on_gpu<T>(index),
                             engine().trainable().template on_gpu<std::uint8_t>(index),
                             velocity(index),
                             variance(index),
                             residents_[index].squares.template get<double>(),
                             joined,
                             norms_.on_gpu<MovingNormBlocks>(index),
                             norm_count_};
    const int blocks = std::min(blocks_for(state_size_), UpdateView<T>::most_blocks);
    cudaStream_t stream = gpus()[index].stream.get();
    launch(measure_gradient<T>, blocks, stream, view);
    launch(update_replica<T>, blocks, stream, view, Update<T>(optimizer_.config(), steps_),
           index == 0 ? report_.get<StepReport>() : nullptr);
    if (index == 0) engine().parameters().fetch();
  }

  cuda::Gpus devices_;
  Optimizer<T> optimizer_;  // Its state is that of the last fetch.
  std::int64_t steps_;
  FlowGradient<T> gradient_;  // The memory that each step's job reuses.
  Replicated norms_;
  PinnedBuffer report_;
  std::vector<Resident> residents_;
  std::vector<AnyRowsView> data_;
  int norm_count_ = 0;
  Index state_size_ = 0;
  bool state_on_gpus_ = false;
};

template <class T>
std::unique_ptr<Updater<T>> make_updater(const cuda::Gpus& devices, GpuEngine& /*engine*/,
                                         Optimizer<T> optimizer) {
  return std::make_unique<GpuUpdater<T>>(devices, std::move(optimizer));
}

}  // namespace costate::detail
