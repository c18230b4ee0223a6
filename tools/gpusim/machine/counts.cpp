#include "machine/counts.hpp"

#include <nlohmann/json.hpp>

#include <fstream>

#include "machine/stop.hpp"

namespace gpusim {

void Counts::append_to(const std::string& path) const {
  using Json = nlohmann::ordered_json;
  Json report{{"interpreter_seconds", interpreter_seconds}};
  for (int index = 0; index < settings().devices; ++index) {
    const DeviceCounts& device = devices.at(static_cast<std::size_t>(index));
    Json kernels = Json::object();
    std::uint64_t launches = 0;
    for (const auto& [name, kernel] : device.kernels) {
      Json classes;
      for (std::size_t i = 0; i < class_names.size(); ++i)
        classes[class_names.at(i)] = kernel.warp_instructions.at(i);
      kernels[name] = {{"launches", kernel.launches},
                       {"blocks", kernel.blocks},
                       {"resident_blocks", kernel.resident_blocks},
                       {"registers", kernel.resources.registers},
                       {"stack_bytes", kernel.resources.stack_bytes},
                       {"spilled_bytes", kernel.resources.spilled_bytes},
                       {"barriers", kernel.barriers},
                       {"warp_instructions", classes},
                       {"active_lanes", kernel.active_lanes},
                       {"global_sectors", kernel.global_sectors},
                       {"bank_conflicts", kernel.bank_conflicts},
                       {"generic_bank_conflicts", kernel.generic_bank_conflicts}};
      for (const auto& [function, own] : kernel.functions) {
        kernels[name]["functions"][function] = {{"instructions", own.instructions},
                                                {"global_sectors", own.global_sectors}};
      }
      launches += kernel.launches;
    }
    report["devices"].push_back({{"has_context", device.has_context},
                                 {"launches", launches},
                                 {"graph_launches", device.graph_launches},
                                 {"host_synchronisations", device.host_synchronisations},
                                 {"allocations", device.allocations},
                                 {"bytes_copied", device.bytes_copied},
                                 {"collective_calls", device.collective_calls},
                                 {"collective_bytes", device.collective_bytes},
                                 {"cublas_calls", device.cublas_calls},
                                 {"kernels", kernels}});
  }
  std::ofstream file(path, std::ios::app);
  if (!(file << report.dump() + "\n" << std::flush)) stop(1, "cannot write " + path);
}

}  // namespace gpusim
