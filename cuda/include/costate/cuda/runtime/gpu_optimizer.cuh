#pragma once

// An Optimizer whose state lives on GPUs. Each has the whole gradient after the all-reduce, and
// makes the same update to its own replica of the parameters.

#include <costate/cuda/runtime/run.cuh>
#include <costate/models/flows/moving_norm.hpp>
#include <costate/models/optimizer.hpp>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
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
  int live_rows;  // This and the next are places among the statistics.
  const int* required;
  int required_count;
  const MovingNormBlocks* norms;
  int norm_count;

  [[nodiscard]] __device__ const double* statistics() const { return joined.values + size; }
  [[nodiscard]] __device__ double rows() const { return statistics()[live_rows]; }
  [[nodiscard]] __device__ T slope(int i) const {
    return static_cast<T>(1 / rows() * joined.values[i]);
  }
};

/// The first thread gets `combine` over all of the block's values. CUB has this, but nvcc would
/// parse its headers for every user's file.
template <class Combine>
__device__ double over_block(double own, Combine combine) {
  __shared__ double by_warp[stream_threads / warp_size];
  own = over_warp(own, combine);
  if (thread_index() % warp_size == 0) by_warp[thread_index() / warp_size] = own;
  __syncthreads();
  for (int warp = 1; thread_index() == 0 && warp < stream_threads / warp_size; ++warp)
    own = combine(own, by_warp[warp]);
  return own;
}

template <class T>
__global__ __launch_bounds__(stream_threads) void measure_gradient(UpdateView<T> view) {
  double sum = 0;
  for (auto i = index_in_grid(); i < view.size; i += gridDim.x * stream_threads) {
    const double slope = view.slope(static_cast<int>(i));
    if (view.trainable[i] != 0) sum += slope * slope;
  }
  sum = over_block(sum, [](double a, double b) { return a + b; });
  if (thread_index() == 0) view.squares[blockIdx.x] = sum;
}

/// Changes nothing if a row has failed, a required statistic is zero or the gradient is not finite.
/// `report` is null, or tells the host whether it has updated, and then the statistics.
template <class T>
__global__ __launch_bounds__(stream_threads) void update_replica(UpdateView<T> view,
                                                                 Update<T> update, double* report) {
  double squares = 0;
  for (unsigned block = 0; block < gridDim.x; ++block) squares += view.squares[block];
  bool sound = view.joined.failed() == 0 && view.rows() > 0 && is_finite(squares);
  for (int i = 0; i < view.required_count; ++i)
    sound = sound && view.statistics()[view.required[i]] > 0;
  const std::int64_t first = index_in_grid();
  const std::int64_t step = std::int64_t{gridDim.x} * stream_threads;
  if (report != nullptr) {
    if (first == 0) report[0] = sound ? 1 : 0;
    const auto count = static_cast<std::int64_t>(view.joined.count) - view.size;
    for (auto i = first; i < count; i += step) report[1 + i] = view.statistics()[i];
  }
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

/// Each block reports the largest of its share.
template <class T>
__global__ __launch_bounds__(stream_threads) void find_time_weight(const TimeWeights* weights,
                                                                   int count, const T* values,
                                                                   double* report) {
  const double largest =
      over_block(largest_time_weight(weights, count, values, static_cast<int>(index_in_grid()),
                                     static_cast<int>(gridDim.x) * stream_threads),
                 [](double a, double b) { return larger(a, b); });
  if (thread_index() == 0) report[blockIdx.x] = largest;
}

/// What an update needs to know of a job. models/training/updater.hpp describes most of it.
struct UpdateTerms {
  SumCounts sums;
  int live_rows;
  std::span<const int> required;
  std::span<const MovingNormBlocks> norms;
  bool keeps_weights;                              // On the GPUs, until `catch_up`.
  std::span<const TimeWeights> time_weights = {};  // The next job will need the largest.
};

template <class T>
class GpuOptimizer {
 public:
  /// `engine` must outlive this.
  GpuOptimizer(GpuEngine& engine, Optimizer<T> optimizer)
      : engine_(&engine),
        optimizer_(std::move(optimizer)),
        steps_(optimizer_.state().steps),
        required_(gpus()),
        norms_(gpus()),
        time_weights_(gpus()),
        report_(gpus()[0].device),
        time_report_(gpus()[0].device, sizeof(double) * UpdateView<T>::most_blocks) {
    for (const Gpu& gpu : gpus()) residents_.emplace_back(gpu.device);
  }

  [[nodiscard]] std::int64_t steps() const { return steps_; }

  /// The largest time weight, while the host's weights are out of date.
  [[nodiscard]] std::optional<double> time_weight() const {
    return steps_kept_ > 0 ? std::optional(time_weight_) : std::nullopt;
  }

  /// Brings the state to the host, if it has moved on since.
  const Optimizer<T>& fetch() {
    if (optimizer_.state().steps == steps_) return optimizer_;
    const auto entered = engine_->enter();
    const OnDevice on(gpus()[0].device);
    typename Optimizer<T>::State state{optimizer_.config().rule, steps_, Vector<T>(state_size_),
                                       Vector<T>(state_size_)};
    engine_->or_drain([&] {
      copy_async(state.velocity.data(), velocity(0), state_bytes(), gpus()[0].stream.get());
      copy_async(state.variance.data(), variance(0), state_bytes(), gpus()[0].stream.get());
      engine_->synchronise();
    });
    return optimizer_ = Optimizer<T>(optimizer_.config(), std::move(state));
  }

  void reconfigure(const OptimizerConfig& config) {
    optimizer_ = Optimizer<T>(config, optimizer_.state());
  }

  /// A step from a gradient that only the host has.
  void step_on_host(Parameters<T>& parameters, const ParameterGradient<T>& gradient) {
    fetch();
    optimizer_.step(parameters, gradient);
    ++steps_;
    state_on_gpus_ = false;
  }

  // A step on the GPUs is `prepare` and `enqueue` as a job's epilogue, and then `accept`.

  void prepare(const UpdateTerms& terms) {
    // The step's fetch overwrites the host's copy, from which the other GPUs may be uploading.
    const std::uint64_t uploads = engine_->parameters().uploads();
    if (std::exchange(uploads_, uploads) != uploads && gpus().size() > 1) engine_->synchronise();
    required_.assign(std::as_bytes(terms.required));
    norms_.assign(std::as_bytes(terms.norms));
    time_weights_.assign(std::as_bytes(terms.time_weights));
    report_.reserve(sizeof(double) * (1 + static_cast<std::size_t>(terms.sums.statistics)),
                    purpose::fixed);
    if (state_on_gpus_) return require_state_size(state_size_, terms.sums.gradient);
    typename Optimizer<T>::State state = optimizer_.state();
    state_size_ = terms.sums.gradient;
    fit_state(state, state_size_);
    for (std::size_t i = 0; i < residents_.size(); ++i) {
      const OnDevice on(gpus()[i].device);
      residents_[i].state.reserve(2 * state_bytes(), purpose::model);
      residents_[i].squares.reserve(sizeof(double) * UpdateView<T>::most_blocks, purpose::fixed);
      copy_async(velocity(i), state.velocity.data(), state_bytes(), gpus()[i].stream.get());
      copy_async(variance(i), state.variance.data(), state_bytes(), gpus()[i].stream.get());
      preload(measure_gradient<T>);
      preload(update_replica<T>);
      preload(find_time_weight<T>);
    }
    engine_->synchronise();
    state_on_gpus_ = true;
  }

  void enqueue(const UpdateTerms& terms, std::size_t index, const JoinedSums& joined) const {
    const UpdateView<T> view{static_cast<int>(state_size_),
                             engine_->parameters().template on_gpu<T>(index),
                             engine_->trainable().template on_gpu<std::uint8_t>(index),
                             velocity(index),
                             variance(index),
                             residents_[index].squares.template get<double>(),
                             joined,
                             terms.live_rows,
                             required_.on_gpu<int>(index),
                             static_cast<int>(terms.required.size()),
                             norms_.on_gpu<MovingNormBlocks>(index),
                             static_cast<int>(terms.norms.size())};
    cudaStream_t stream = gpus()[index].stream.get();
    launch(measure_gradient<T>, blocks(), stream, view);
    launch(update_replica<T>, blocks(), stream, view, Update<T>(optimizer_.config(), steps_),
           index == 0 ? report_.get<double>() : nullptr);
    if (index > 0) return;
    if (!terms.keeps_weights) engine_->parameters().fetch();
    if (terms.time_weights.empty()) return;
    launch(find_time_weight<T>, blocks(), stream, time_weights_.on_gpu<TimeWeights>(0),
           static_cast<int>(terms.time_weights.size()), view.values, time_report_.get<double>());
  }

  /// Those of the job whose epilogue has run.
  [[nodiscard]] const double* statistics() const { return report_.get<double>() + 1; }

  /// Counts the step, and gives `parameters` any new values that were fetched. False if the GPUs
  /// have declined the step.
  [[nodiscard]] bool accept(const UpdateTerms& terms, Parameters<T>& parameters) {
    if (*report_.get<double>() == 0) return false;
    ++steps_;
    if (terms.keeps_weights) {
      if (steps_kept_++ == 0) reservation_ = engine_->reserve();
      const double* const shares = time_report_.get<double>();
      time_weight_ = terms.time_weights.empty() ? 0 : *std::max_element(shares, shares + blocks());
    } else {
      write(parameters);
    }
    return true;
  }

  /// Brings `parameters` up to date. Steps that were kept on GPUs which have failed are lost.
  void catch_up(Parameters<T>& parameters) {
    const Exclusive::Entry reservation = std::move(reservation_);
    const std::int64_t kept = std::exchange(steps_kept_, 0);
    steps_ -= kept;
    if (kept == 0 || engine_->has_failed()) return;
    const auto entered = engine_->enter();
    const OnDevice on(gpus()[0].device);
    engine_->or_drain([&] {
      engine_->parameters().fetch();
      engine_->synchronise();
    });
    write(parameters);
    steps_ += kept;
  }

 private:
  void write(Parameters<T>& parameters) const {
    const T* const values = engine_->parameters().template mirror<T>();
    for (const ParameterBlock& block : parameters.blocks()) {
      parameters.edit(block.handle) =
          Eigen::Map<const Vector<T>>(values + block.handle.offset, block.handle.size);
    }
  }

  struct Resident {
    Buffer state;  // The velocity, then the variance.
    Buffer squares;

    explicit Resident(int device) : state(device), squares(device) {}
  };

  [[nodiscard]] std::span<Gpu> gpus() const { return engine_->gpus(); }
  [[nodiscard]] int blocks() const {
    return std::clamp(blocks_for(state_size_), 1, UpdateView<T>::most_blocks);
  }
  [[nodiscard]] std::size_t state_bytes() const {
    return sizeof(T) * static_cast<std::size_t>(state_size_);
  }
  [[nodiscard]] T* velocity(std::size_t index) const {
    return residents_[index].state.template get<T>();
  }
  [[nodiscard]] T* variance(std::size_t index) const { return velocity(index) + state_size_; }

  GpuEngine* engine_;
  Optimizer<T> optimizer_;  // Its state is that of the last fetch.
  std::int64_t steps_;
  std::int64_t steps_kept_ = 0;   // Those whose weights the host has not seen.
  Exclusive::Entry reservation_;  // Another thread's call would replace those weights.
  std::uint64_t uploads_ = 0;     // Of the parameters, at the last step.
  Replicated required_;
  Replicated norms_;
  Replicated time_weights_;
  PinnedBuffer report_;
  PinnedBuffer time_report_;
  double time_weight_ = 0;
  std::vector<Resident> residents_;
  Index state_size_ = 0;
  bool state_on_gpus_ = false;
};

}  // namespace costate::detail
