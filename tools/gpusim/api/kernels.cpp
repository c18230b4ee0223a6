// Registration and launches: the calls that nvcc generates, and those about a kernel's limits.

#include <numeric>
#include <optional>

#include "api/assembler.hpp"
#include "api/runtime.hpp"
#include "ptx/warp.hpp"

using namespace gpusim;

namespace {

/// Its PTX is parsed on first use, because most registered kernels never run.
struct Binary {
  const void* wrapper;
  std::optional<Module> parsed = {};

  Module& module() { return parsed ? *parsed : parsed.emplace(wrapper); }
};

struct Symbol {
  Binary* binary;
  std::string name;
};

struct Kernel : Symbol {
  std::optional<Program> decoded = {};
  std::map<int, std::size_t> dynamic_shared_limits = {};  // By device.

  [[nodiscard]] const Function& function() const { return binary->module().functions.at(name); }
  [[nodiscard]] bool loads() const {
    return binary->module().architecture <= architecture_of(current_device());
  }
  const Program& program() {
    return decoded ? *decoded : decoded.emplace(decode(binary->module(), function()));
  }
  std::size_t static_shared() {
    return std::reduce(program().shared_sizes.begin(), program().shared_sizes.end());
  }
  std::size_t& dynamic_shared_limit() {
    return dynamic_shared_limits
        .try_emplace(current_device(), default_shared_limit - static_shared())
        .first->second;
  }
};

template <class T>
using Registry = std::map<const void*, T>;

template <class T>
T& registered(const void* key) {
  const auto found = the<Registry<T>>().find(key);
  if (found == the<Registry<T>>().end())
    fault("invalid handle", key, " is not a kernel or a device variable");
  return found->second;
}

struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared;
  cudaStream_t stream;
};

std::vector<Configuration>& configurations() {
  thread_local std::vector<Configuration> stack;
  return stack;
}

void check_limits(Kernel& kernel, const Launch& launch) {
  const Shape grid = launch.grid;
  const Shape block = launch.block;
  const unsigned most = std::min(1024U, kernel.function().max_threads);
  if (grid.count() == 0 || grid.x > 0x7FFFFFFF || std::max(grid.y, grid.z) > 65535 ||
      block.count() == 0 || block.count() > most || std::max(block.x, block.y) > most ||
      block.z > 64) {
    fault("launch limit", "kernel ", launch.name, " was launched with a grid of (", grid.x, ", ",
          grid.y, ", ", grid.z, ") and a block of (", block.x, ", ", block.y, ", ", block.z,
          "); it allows ", most, " threads");
  }
  if (launch.dynamic_shared > kernel.dynamic_shared_limit()) {
    fault("shared memory limit", "kernel ", launch.name, " asks for ", launch.dynamic_shared,
          " dynamic bytes beside ", kernel.static_shared(), " static ones, but is allowed ",
          kernel.dynamic_shared_limit(), " on device ", launch.device,
          ". Opt in with cudaFuncSetAttribute");
  }
}

}  // namespace

Address gpusim::symbol_address(const void* symbol) {
  const Symbol& variable = registered<Symbol>(symbol);
  return variable.binary->module().address(variable.name, current_device());
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared, cudaStream_t stream) {
  const ApiCall call;
  auto& kernel = registered<Kernel>(function);
  if (!kernel.loads()) return failed(cudaErrorNoKernelImageForDevice);
  if (settings().spoil_captures && stream_of(stream).capture)
    return failed(cudaErrorStreamCaptureInvalidated);
  Launch launch{demangled(kernel.name),
                &kernel.binary->module(),
                &kernel.program(),
                current_device(),
                {grid.x, grid.y, grid.z},
                {block.x, block.y, block.z},
                shared,
                {}};
  check_limits(kernel, launch);
  for (const auto& [offset, size] : kernel.program().parameters) {
    launch.parameters.resize(offset + size);
    std::memcpy(&launch.parameters[offset], *arguments++, size);
  }
  const std::string name = "kernel " + launch.name;
  Streams::submit(own_stream(stream, current_device(), name),
                  Work{name, [launch] { execute(launch); }});
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  if (config->numAttrs > 0) unsupported("launch attributes");
  return cudaLaunchKernel(function, config->gridDim, config->blockDim, arguments,
                          config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  const ApiCall call;
  auto& kernel = registered<Kernel>(function);
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return cudaSuccess;  // A hint.
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
    unsupported("function attribute ", attribute);
  if (value < 0 || static_cast<std::size_t>(value) + kernel.static_shared() >
                       opt_in_shared_limit(current_device()))
    return failed(cudaErrorInvalidValue);
  kernel.dynamic_shared_limit() = static_cast<std::size_t>(value);
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  const ApiCall call;
  auto& kernel = registered<Kernel>(function);
  if (!kernel.loads()) return failed(cudaErrorNoKernelImageForDevice);
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = kernel.binary->module().architecture;
  attributes->maxThreadsPerBlock = static_cast<int>(kernel.function().max_threads);
  attributes->sharedSizeBytes = kernel.static_shared();
  attributes->maxDynamicSharedSizeBytes = static_cast<int>(kernel.dynamic_shared_limit());
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, std::size_t shared,
                                                                   unsigned /*flags*/) {
  const ApiCall call;
  if (threads <= 0) return failed(cudaErrorInvalidValue);
  auto& kernel = registered<Kernel>(function);
  const int device = current_device();
  const std::size_t by_memory =
      (opt_in_shared_limit(device) + 1024) / (kernel.static_shared() + shared + 1024);
  *blocks = std::min({32, 2048 / threads, static_cast<int>(by_memory)});
  KernelCounts& counts = the<Counts>().on(device).kernels[demangled(kernel.name)];
  if (!settings().ptxas.empty()) {
    if (counts.resources.registers == 0)
      counts.resources =
          assemble(kernel.binary->module().ptx, kernel.name, architecture_of(device));
    // A multiprocessor has four register files, which give a warp its share 256 at a time.
    const int of_warp = (counts.resources.registers + 7) / 8 * 256;
    const int warps = registers_of_multiprocessor / 4 / of_warp * 4;
    *blocks = std::min(*blocks, warps / ((threads + 31) / 32));
  }
  counts.resident_blocks = *blocks;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                          int threads, std::size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared,
                                                                0);
}

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*, *-identifier-naming): nvcc's names
extern "C" {

void* __cudaRegisterFatBinary(const void* wrapper) { return new Binary{wrapper}; }
void __cudaRegisterFatBinaryEnd(void* /*binary*/) {}
void __cudaUnregisterFatBinary(void* /*binary*/) {}

void __cudaRegisterFunction(void* binary, const void* stub, const char* /*device_function*/,
                            const char* name) {
  the<Registry<Kernel>>().emplace(stub, Kernel{{static_cast<Binary*>(binary), name}});
}

void __cudaRegisterVar(void* binary, const void* shadow, const char* /*device_address*/,
                       const char* name) {
  the<Registry<Symbol>>().emplace(shadow, Symbol{static_cast<Binary*>(binary), name});
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared,
                                     cudaStream_t stream) {
  configurations().push_back({grid, block, shared, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared,
                                       cudaStream_t* stream) {
  const Configuration top = configurations().back();
  configurations().pop_back();
  std::tie(*grid, *block, *shared, *stream) = std::tie(top.grid, top.block, top.shared, top.stream);
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
}
// NOLINTEND(*-reserved-identifier, cert-dcl*, *-identifier-naming)
