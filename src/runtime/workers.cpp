#include "runtime/workers.hpp"

#include <fmt/ranges.h>

#include <array>
#include <charconv>

#include "data/cells.hpp"
#include "runtime/backend_on.hpp"
#include "runtime/flows.hpp"
#include "runtime/gpu_loader.hpp"
#include "runtime/host.hpp"

namespace costate::detail {

COSTATE_NETWORK_JOBS(extern, CpuEngine, float)
COSTATE_NETWORK_JOBS(extern, CpuEngine, double)

}  // namespace costate::detail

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
    messages() << "Leaving out a GPU, because " << reason << ".\n";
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
  messages() << "Using the CPU, because "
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

bool Workers::anywhere(bool condition) const {
  return detail::holds_anywhere(processes(), condition);
}
std::int64_t Workers::from_leader(std::int64_t value) const {
  if (detail::ProcessGroup* const group = group_of(processes())) broadcast(*group, 0, value);
  return value;
}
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

std::string describe_gpus() {
  const LoadedGpus& gpus = load_gpus();
  const std::string obstacle = gpus.module != nullptr ? gpus.module->why_none() : gpus.why_none;
  return obstacle.empty() ? gpus.module->describe() : "cuda    unavailable: " + obstacle + '\n';
}

}  // namespace costate::program
