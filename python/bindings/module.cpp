#include <costate/sharding/arguments/options.hpp>
#include <costate/solvers/methods.hpp>
#include <costate/version.hpp>

#include "bindings.hpp"
#include "commands/command_line.hpp"

namespace costate::python {
namespace {

template <class... Arguments>
void raise_as(const char* name, const Error& error, const Arguments&... arguments) {
  const nb::object type = nb::module_::import_("costate._errors").attr(name);
  // A message may quote bytes of a file.
  const nb::object text = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
  PyErr_SetObject(type.ptr(), type(text, arguments...).ptr());
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const SolveError& error) {
    raise_as("SolveError", error, describe(error.status()).name, error.row(), error.time());
  } catch (const UsageError& error) {
    raise_as("UsageError", error);
  } catch (const FileError& error) {
    raise_as("FileError", error);
  } catch (const DeviceError& error) {
    raise_as("DeviceError", error);
  } catch (const Error& error) {
    raise_as("Error", error);
  }
}

nb::dict remedies() {
  nb::dict result;
  for (int i = 0; i <= static_cast<int>(Status::changed_dynamics); ++i) {
    const StatusText text = describe(static_cast<Status>(i));
    result[text.name] = text.remedy;
  }
  return result;
}

void bind_options(nb::module_& module) {
  nb::enum_<Adjoint>(module, "Adjoint")
      .value("automatic", Adjoint::automatic)
      .value("checkpointed", Adjoint::checkpointed)
      .value("backsolve", Adjoint::backsolve)
      .value("discrete", Adjoint::discrete);
  nb::class_<Options>(module, "Options")
      .def("__init__",
           [](Options* self, const std::string& method) {
             new (self) Options{.method = torchdiffeq_method(method)};
           })
      .def_rw("rtol", &Options::rtol)
      .def_rw("atol", &Options::atol)
      .def_rw("rtols", &Options::rtols)
      .def_rw("atols", &Options::atols)
      .def_rw("steps", &Options::steps)
      .def_rw("grid", &Options::grid)
      .def_rw("max_steps", &Options::max_steps)
      .def_rw("first_step", &Options::first_step)
      .def_rw("longest_step", &Options::longest_step)
      .def_rw("adjoint", &Options::adjoint)
      .def_rw("seminorm", &Options::seminorm)
      .def_rw("allow_discontinuous", &Options::allow_discontinuous)
      .def_rw("refine", &Options::refine);
}

}  // namespace

// NOLINTNEXTLINE: the macro is nanobind's
NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // Caches keep devices and networks until the process ends.
  nb::register_exception_translator(translate_error);
  module.attr("version") = COSTATE_VERSION;
  module.def("remedies", remedies);
  module.def("run_program",
             [](const ByteWords& words) { return program::run_program(strings_of(words)); });
  bind_options(module);
  bind_devices(module);
  bind_flows(module);
  bind_networks(module);
  bind_callbacks<float>(module, "FloatCallbackSolve");
  bind_callbacks<double>(module, "DoubleCallbackSolve");
}

}  // namespace costate::python
