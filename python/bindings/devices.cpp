#include "devices.hpp"

#include <sstream>

#include "runtime/host.hpp"

namespace costate::python {

void bind_devices(nb::module_& module) {
  nb::class_<Devices>(module, "Devices")
      .def("__init__",
           [](Devices* self, const std::string& devices, const std::string& kernels, bool tf32) {
             // Why there is no GPU is no news to a caller who asked for none.
             std::ostringstream unwanted;
             const program::Host host{.messages = &unwanted};
             const program::HostScope scope(host);
             new (self) Devices({.devices = devices, .kernels = kernels, .tf32 = tf32});
           });
}

}  // namespace costate::python
