#include "runtime/gpu_loader.hpp"

#include <costate/version.hpp>

#include <dlfcn.h>

namespace costate::program {
namespace {

LoadedGpus load() {
#ifdef COSTATE_WHY_NO_CUDA
  return {nullptr, "this costate was built without CUDA: " COSTATE_WHY_NO_CUDA};
#else
  // CUDA's libraries take 200 MiB even to say that there is no driver.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) return {nullptr, "there is no NVIDIA driver"};
  // $ORIGIN is the program's folder. It is never unloaded, since CUDA cannot be.
  void* const library = dlopen("$ORIGIN/../lib/costate/libcostate_gpu.so", RTLD_NOW);
  const auto* const module = static_cast<const GpuModule*>(
      library != nullptr ? dlsym(library, "costate_gpu_module") : nullptr);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): each thread has an error of its own
  if (module == nullptr) return {nullptr, std::string("its GPU half did not load: ") + dlerror()};
  if (module->version != std::string(COSTATE_VERSION))
    return {nullptr, std::string("its GPU half is that of version ") + module->version};
  return {module};
#endif
}

}  // namespace

const LoadedGpus& load_gpus() {
  static const LoadedGpus loaded = load();
  return loaded;
}

}  // namespace costate::program
