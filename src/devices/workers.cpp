#include "devices/workers.hpp"

#include <costate/models/layer_kinds.hpp>

#include <array>
#include <bit>
#include <charconv>
#include <iostream>
#include <variant>

#include "data/cells.hpp"
#include "instances/flows.hpp"
#ifdef COSTATE_WITH_CUDA
#include "instances/gpu_flows.hpp"
#endif

namespace costate::program {
namespace {

using detail::message;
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

bool on_any_process(const Processes& processes, bool condition) {
  std::array<std::int32_t, 1> flag{condition ? 1 : 0};
  if (detail::ProcessGroup* const group = group_of(processes)) group->all_reduce_max(flag);
  return flag[0] != 0;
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

#ifdef COSTATE_WITH_CUDA
using AnyDevices = std::variant<Cpu, cuda::Gpus>;

std::string why_no_gpu() { return cuda::availability().why_none; }

AnyDevices open_gpus(const DeviceName& name, const DeviceRequest& request,
                     const Processes& processes) {
  const auto kernels = detail::parse_name<cuda::Kernels>(
      request.kernels, std::array{"automatic", "fused", "layered"}, "a kind of kernels");
  return cuda::Gpus({name.numbers, processes, kernels, request.timeout, request.tf32});
}

std::string name_of_first(const cuda::Gpus& devices, int count) {
  std::string name = "cuda";
  for (const detail::Gpu& gpu : engine_of(devices).gpus().first(static_cast<std::size_t>(count)))
    name += message(name == "cuda" ? ':' : ',', gpu.device);
  return name;
}

const char* kernels_of(const cuda::Gpus& devices, const detail::Workload& workload) {
  return engine_of(devices).plan(workload).layered() ? "layered" : "fused";
}

std::string list_gpus() {
  std::string lines;
  for (int device = 0; device < cuda::availability().gpus; ++device) {
    const cudaDeviceProp gpu = detail::Gpu::properties_of(device);
    lines +=
        message("cuda:", device, "  ", gpu.name, ", sm_", gpu.major, gpu.minor, ", ",
                gpu.multiProcessorCount, " multiprocessors, ", gpu.totalGlobalMem >> 20, " MiB\n");
  }
  return lines;
}
#else
using AnyDevices = std::variant<Cpu>;

std::string why_no_gpu() { return "this costate was built without CUDA 13 and NCCL"; }
std::string list_gpus() { return {}; }

AnyDevices open_gpus(const DeviceName& /*name*/, const DeviceRequest& /*request*/,
                     const Processes& /*processes*/) {
  throw DeviceError("No GPU can be used: " + why_no_gpu() + ".");
}
#endif

std::string name_of_first(const Cpu& /*devices*/, int count) { return message("cpu:", count); }
const char* kernels_of(const Cpu& /*devices*/, const detail::Workload& /*workload*/) {
  return nullptr;
}

AnyDevices open_devices(const DeviceRequest& request, const Processes& processes) {
  std::string name = request.devices;
  if (name.empty()) {
    const std::string obstacle = why_no_gpu();
    name = on_any_process(processes, !obstacle.empty()) ? "cpu" : "cuda";
    if (name == "cpu") {
      std::cerr << "Using the CPU, because "
                << (obstacle.empty() ? "another process has no GPU" : obstacle) << ".\n";
    }
  }
  const DeviceName parsed = parse_devices(name);
  if (parsed.gpus) return open_gpus(parsed, request, processes);
  require(!request.tf32, "--tf32 needs GPUs, but the devices are CPU threads.");
  return Cpu(parsed.numbers.empty() ? Cpu::available_cores() : parsed.numbers[0], processes);
}

}  // namespace

struct Workers::Chosen {
  AnyDevices devices;
  int count;
};

template <class Action>
decltype(auto) Workers::visit(const Action& action) const {
  return std::visit(action, chosen_->devices);
}

Workers::Workers(const DeviceRequest& request, const Processes& processes) : request_(request) {
  AnyDevices devices = open_devices(request, processes);
  std::array<std::int64_t, 1> count{std::visit([](auto& own) { return own.workers(); }, devices)};
  if (detail::ProcessGroup* const group = group_of(processes)) group->all_reduce_sum(count);
  chosen_ = std::make_shared<Chosen>(Chosen{std::move(devices), static_cast<int>(count[0])});
}

int Workers::count() const { return chosen_->count; }
bool Workers::on_gpus() const { return !std::holds_alternative<Cpu>(chosen_->devices); }
bool Workers::anywhere(bool condition) const { return on_any_process(processes(), condition); }

const Processes& Workers::processes() const {
  return visit([](auto& devices) -> const Processes& { return engine_of(devices).processes(); });
}

double Workers::all_reduce_seconds() const {
  return visit([](auto& devices) { return engine_of(devices).all_reduce_seconds(); });
}

std::int64_t Workers::multiply_adds() const {
  const Cpu* const cpu = std::get_if<Cpu>(&chosen_->devices);
  return cpu != nullptr ? engine_of(*cpu).multiply_adds() : 0;
}

std::string Workers::description() const {
  return message(count(), on_gpus() ? " GPU" : " thread", count() == 1 ? "" : "s",
                 processes().size() > 1 ? message(" in ", processes().size(), " processes") : "");
}

Workers Workers::first(int count) const {
  if (count == this->count() && processes().size() == 1) return *this;
  DeviceRequest fewer = request_;
  fewer.devices = visit([&](auto& devices) { return name_of_first(devices, count); });
  return Workers(fewer);
}

template <class T>
Index Workers::tiles(const Flow<T>& flow, const Options& options, Index rows) const {
  return visit([&](auto& devices) {
    return detail::whole_tiling(devices, detail::Access::workload(flow), options, rows).tiles();
  });
}

template <class T>
const char* Workers::kernels(const Flow<T>& flow) const {
  return visit([&](auto& devices) { return kernels_of(devices, detail::Access::workload(flow)); });
}

template <class T>
Vector<double> Workers::log_density(const Flow<T>& flow, const Matrix<double>& data,
                                    const FlowOptions& options) const {
  return visit([&](auto& devices) {
    const RowShare share = local_rows(devices, flow, data.rows(), options);
    return whole_batch(processes(),
                       on_share(share, data, options,
                                [&](const Rows& rows, const FlowOptions& own) {
                                  return costate::log_density(devices, flow, rows, own);
                                }),
                       share, data.rows());
  });
}

template <class T>
Matrix<double> Workers::sample(const Flow<T>& flow, const Matrix<double>& conditions,
                               std::uint64_t seed, const Options& solver) const {
  const FlowOptions options{solver};
  return visit([&](auto& devices) {
    return whole_batch(processes(), sample_given(devices, flow, conditions, seed, options),
                       local_rows(devices, flow, conditions.rows(), options), conditions.rows());
  });
}

template <class T>
FlowGradient<T> Workers::loss_gradient(const Flow<T>& flow, const Matrix<double>& data,
                                       const FlowOptions& options) const {
  return visit([&](auto& devices) {
    return on_share(local_rows(devices, flow, data.rows(), options), data, options,
                    [&](const Rows& rows, const FlowOptions& own) {
                      return costate::loss_gradient(devices, flow, rows, own);
                    });
  });
}

template <class T>
GradientCheck Workers::check_gradient(const Flow<T>& flow, const Matrix<double>& data,
                                      const FlowOptions& options,
                                      const std::function<void(std::size_t)>& on_block) const {
  return visit([&](auto& devices) {
    return on_share(local_rows(devices, flow, data.rows(), options), data, options,
                    [&](const Rows& rows, const FlowOptions& own) {
                      return detail::check_flow_gradient(devices, flow, rows, own, on_block);
                    });
  });
}

template <class T>
Trainer<T> Workers::trainer(Flow<T>& flow, Optimizer<T> optimizer,
                            const FlowOptions& options) const {
  return visit(
      [&](auto& devices) { return Trainer<T>(devices, flow, std::move(optimizer), options); });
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
  const std::string obstacle = why_no_gpu();
  return obstacle.empty() ? list_gpus() : "cuda    unavailable: " + obstacle + '\n';
}

}  // namespace costate::program
