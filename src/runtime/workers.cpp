#include "runtime/workers.hpp"

#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <charconv>
#include <iostream>

#include "data/cells.hpp"
#include "runtime/backend_on.hpp"
#include "runtime/flows.hpp"
#include "runtime/gpu_loader.hpp"

namespace costate::program {
namespace {

using detail::require;

struct DeviceName {
  bool gpus;
  std::vector<int> numbers;  // After the colon.
};

DeviceName parse_devices(const std::string& name) {
  const std::string kind = name.substr(0, name.find(':'));
  DeviceName result{kind == "cuda", {}};
  bool valid = result.gpus || kind == "cpu";
  const char* const end = name.data() + name.size();
  for (const char* at = name.data() + kind.size(); valid && at != end;) {
    const auto [next, error] = std::from_chars(at + 1, end, result.numbers.emplace_back());
    valid = error == std::errc{} && (next == end || (result.gpus && *next == ',')) &&
            result.numbers.back() >= (result.gpus ? 0 : 1);
    at = next;
  }
  require(valid, "--devices ", quote(name),
          " is none of cpu, cpu:N with N at least 1, cuda, and a list such as cuda:0,1.");
  return result;
}

/// Puts every process's `own` rows in their places. Adding zeros to their bits changes none.
Matrix<double> whole_batch(const Processes& processes, Matrix<double> own, RowShare share,
                           Index rows) {
  detail::ProcessGroup* const group = group_of(processes);
  if (group == nullptr) return own;
  Matrix<std::int64_t> bits = Matrix<std::int64_t>::Zero(rows, own.cols());
  bits.middleRows(share.first, share.count) =
      own.unaryExpr([](double value) { return std::bit_cast<std::int64_t>(value); });
  group->all_reduce_sum({bits.data(), static_cast<std::size_t>(bits.size())});
  return bits.unaryExpr([](std::int64_t word) { return std::bit_cast<double>(word); });
}

/// Calls `action(rows, options)` with this process's share of the data and of the noise.
template <class Action>
auto on_share(RowShare share, const Matrix<double>& data, FlowOptions options,
              const Action& action) {
  Matrix<double> noise;
  if (options.noise != nullptr && share.count < data.rows()) {
    noise = options.noise->middleRows(share.first, share.count);
    options.noise = &noise;
  }
  return action(data.middleRows(share.first, share.count), options);
}

Backend open_cpu(int threads, const DeviceRequest& request, const Processes& processes) {
  require(!request.tf32, "--tf32 needs GPUs, but the devices are CPU threads.");
  const Cpu cpu(threads, processes);
  Backend backend = backend_on(cpu);
  backend.multiply_adds = [cpu] { return engine_of(cpu).multiply_adds(); };
  return backend;
}

Backend open_gpus(const std::vector<int>& numbers, const DeviceRequest& request,
                  const Processes& processes) {
  detail::together(processes, [] {
    if (load_gpus().module == nullptr)
      throw DeviceError("No GPU can be used: " + load_gpus().why_none + ".");
  });
  Backend backend = load_gpus().module->open(numbers, request, processes);
  for (const std::string& reason : backend.gpus_left_out)
    std::cerr << "Leaving out a GPU, because " << reason << ".\n";
  return backend;
}

Backend open_devices(const DeviceRequest& request, const Processes& processes) {
  if (!request.devices.empty()) {
    const DeviceName name = parse_devices(request.devices);
    if (name.gpus) return open_gpus(name.numbers, request, processes);
    return open_cpu(name.numbers.empty() ? Cpu::available_cores() : name.numbers[0], request,
                    processes);
  }
  const LoadedGpus& gpus = load_gpus();
  std::string obstacle = gpus.why_none;
  detail::together(processes, [&] {
    if (gpus.module != nullptr) obstacle = gpus.module->why_none_works(processes);
  });
  if (!detail::holds_anywhere(processes, !obstacle.empty()))
    return open_gpus({}, request, processes);
  std::cerr << "Using the CPU, because "
            << (obstacle.empty() ? "another process has no GPU" : obstacle) << ".\n";
  return open_cpu(Cpu::available_cores(), request, processes);
}

int count_workers(const Backend& backend) {
  std::array<std::int64_t, 1> count{backend.workers};
  if (detail::ProcessGroup* const group = group_of(backend.processes)) group->all_reduce_sum(count);
  return static_cast<int>(count[0]);
}

}  // namespace

Workers::Workers(const DeviceRequest& request, const Processes& processes)
    : request_(request),
      backend_(std::make_shared<Backend>(open_devices(request, processes))),
      count_(count_workers(*backend_)) {}

int Workers::count() const { return count_; }
bool Workers::on_gpus() const { return !backend_->gpus.empty(); }
bool Workers::anywhere(bool condition) const {
  return detail::holds_anywhere(processes(), condition);
}
const Processes& Workers::processes() const { return backend_->processes; }
double Workers::all_reduce_seconds() const { return backend_->all_reduce_seconds(); }
std::int64_t Workers::multiply_adds() const { return on_gpus() ? 0 : backend_->multiply_adds(); }

std::string Workers::description() const {
  return fmt::format(
      "{} {}{}{}", count(), on_gpus() ? "GPU" : "thread", count() == 1 ? "" : "s",
      processes().size() > 1 ? fmt::format(" in {} processes", processes().size()) : "");
}

Workers Workers::first(int count) const {
  if (count == this->count() && processes().size() == 1) return *this;
  DeviceRequest fewer = request_;
  fewer.devices = on_gpus() ? fmt::format("cuda:{}", fmt::join(backend_->gpus.begin(),
                                                               backend_->gpus.begin() + count, ","))
                            : fmt::format("cpu:{}", count);
  return Workers(fewer);
}

template <class T>
Index Workers::tiles(const Flow<T>& flow, const Options& options, Index rows) const {
  return calls<T>().tiles(flow, options, rows);
}

template <class T>
const char* Workers::kernels(const Flow<T>& flow) const {
  if (!on_gpus()) return nullptr;
  return backend_->is_layered(detail::Access::workload(flow)) ? "layered" : "fused";
}

template <class T>
Vector<double> Workers::log_density(const Flow<T>& flow, const Matrix<double>& data,
                                    const FlowOptions& options) const {
  const RowShare share = calls<T>().local_rows(flow, data.rows(), options);
  const auto score = [&](const Rows& rows, const FlowOptions& own) {
    return calls<T>().log_density(flow, rows, own);
  };
  return whole_batch(processes(), on_share(share, data, options, score), share, data.rows());
}

template <class T>
Matrix<double> Workers::sample(const Flow<T>& flow, const Matrix<double>& conditions,
                               std::uint64_t seed, const Options& solver) const {
  const FlowOptions options{solver};
  return whole_batch(processes(), calls<T>().sample_given(flow, conditions, seed, options),
                     calls<T>().local_rows(flow, conditions.rows(), options), conditions.rows());
}

template <class T>
FlowGradient<T> Workers::loss_gradient(const Flow<T>& flow, const Matrix<double>& data,
                                       const FlowOptions& options) const {
  return on_share(calls<T>().local_rows(flow, data.rows(), options), data, options,
                  [&](const Rows& rows, const FlowOptions& own) {
                    return calls<T>().loss_gradient(flow, rows, own);
                  });
}

template <class T>
GradientCheck Workers::check_gradient(const Flow<T>& flow, const Matrix<double>& data,
                                      const FlowOptions& options,
                                      const std::function<void(std::size_t)>& on_block) const {
  return on_share(calls<T>().local_rows(flow, data.rows(), options), data, options,
                  [&](const Rows& rows, const FlowOptions& own) {
                    return calls<T>().check_gradient(flow, rows, own, on_block);
                  });
}

template <class T>
Trainer<T> Workers::trainer(Flow<T>& flow, Optimizer<T> optimizer,
                            const FlowOptions& options) const {
  return calls<T>().trainer(flow, std::move(optimizer), options);
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define COSTATE_WORKERS_IN(T)                                                                    \
  template Index Workers::tiles(const Flow<T>&, const Options&, Index) const;                    \
  template const char* Workers::kernels(const Flow<T>&) const;                                   \
  template Vector<double> Workers::log_density(const Flow<T>&, const Matrix<double>&,            \
                                               const FlowOptions&) const;                        \
  template Matrix<double> Workers::sample(const Flow<T>&, const Matrix<double>&, std::uint64_t,  \
                                          const Options&) const;                                 \
  template FlowGradient<T> Workers::loss_gradient(const Flow<T>&, const Matrix<double>&,         \
                                                  const FlowOptions&) const;                     \
  template GradientCheck Workers::check_gradient(const Flow<T>&, const Matrix<double>&,          \
                                                 const FlowOptions&,                             \
                                                 const std::function<void(std::size_t)>&) const; \
  template Trainer<T> Workers::trainer(Flow<T>&, Optimizer<T>, const FlowOptions&) const;
// NOLINTEND(bugprone-macro-parentheses)
COSTATE_WORKERS_IN(float)
COSTATE_WORKERS_IN(double)
#undef COSTATE_WORKERS_IN

std::string describe_gpus() {
  const LoadedGpus& gpus = load_gpus();
  const std::string obstacle = gpus.module != nullptr ? gpus.module->why_none() : gpus.why_none;
  return obstacle.empty() ? gpus.module->describe() : "cuda    unavailable: " + obstacle + '\n';
}

}  // namespace costate::program
