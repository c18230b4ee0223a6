// The native route: a Network as dynamics, on rows that stay in the caller's memory.

#include <costate/models/files/architecture.hpp>

#include "devices.hpp"

namespace costate::python {
namespace {

using Stream = std::uintptr_t;

template <class T>
class NetworkSolve {
 public:
  /// `held` keeps the arrays alive that `problem` and `states` refer to.
  NetworkSolve(Devices& devices, detail::NetworkProblem<T> problem,
               const detail::RowStorage& states, std::vector<Array> held)
      : devices_(nb::find(devices)),
        problem_(std::move(problem)),
        states_(states),
        held_(std::move(held)) {
    devices.run([&](const program::Workers& on) { on.calls<T>().solve(problem_, states_); });
    // The solve has waited for the stream, which may be gone by the backward pass.
    states_.stream = problem_.on_gpu.y0.stream = problem_.on_gpu.context.stream = nullptr;
  }

  [[nodiscard]] std::vector<double> backward(const Array& states_bar, const Array& y0_bar,
                                             const std::optional<Array>& context_bar,
                                             const Array& parameters_bar, Stream stream) const {
    const Index rows = problem_.rows();
    const detail::RowStorage seeds = rows_of<T>(states_bar, rows, states_.columns, stream);
    detail::GpuRows bars{rows_of<T>(y0_bar, rows, problem_.state_size(), stream), {}};
    if (context_bar) bars.context = rows_of<T>(*context_bar, rows, problem_.context_size(), stream);
    const Gradient<T> gradient = nb::cast<Devices&>(devices_).run([&](const program::Workers& on) {
      return on.calls<T>().backward(problem_, states_, seeds, bars);
    });
    return hand_over(gradient, parameters_bar);
  }

 private:
  nb::object devices_;
  detail::NetworkProblem<T> problem_;
  detail::RowStorage states_;
  std::vector<Array> held_;
};

template <class T>
class BuiltNetwork {
 public:
  using Shapes = std::vector<std::pair<std::string, std::vector<Index>>>;

  /// `architecture` is as in a file. `shapes` has those of its tensors.
  BuiltNetwork(const std::string& architecture, const Shapes& shapes)
      : network_(build(architecture, shapes, parameters_)) {}

  /// `weights` are in the order of the architecture's definitions, and are copied.
  NetworkSolve<T> solve(Devices& devices, const Options& options, const std::vector<double>& times,
                        const std::vector<Array>& weights, const Array& y0,
                        const std::optional<Array>& context, const Array& states, Stream stream) {
    detail::require(weights.size() == parameters_.blocks().size(), "The network has ",
                    parameters_.blocks().size(), " tensors, but ", weights.size(), " were given.");
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const Param handle = parameters_.blocks()[i].handle;
      std::copy_n(values_of<T>(weights[i], handle.size), handle.size,
                  parameters_.edit(handle).data());
    }
    const Index columns = size_of(network_.input_shape());
    const Index rows = static_cast<Index>(y0.size()) / columns;
    const Index context_columns = context ? static_cast<Index>(context->size()) / rows : 0;
    auto problem = detail::make_problem<T>("solve", network_, parameters_,
                                           {Matrix<T>(0, columns), Matrix<T>(0, context_columns)},
                                           times, options);
    problem.on_gpu.y0 = rows_of<T>(y0, rows, columns, stream);
    if (context) problem.on_gpu.context = rows_of<T>(*context, rows, context_columns, stream);
    return {devices,
            std::move(problem),
            rows_of<T>(states, rows, columns * std::ssize(times), stream),
            {y0, context.value_or(y0), states}};
  }

 private:
  static Network build(const std::string& architecture, const Shapes& shapes,
                       Parameters<T>& parameters) {
    std::map<std::string, Tensor> tensors;
    for (const auto& [name, shape] : shapes) tensors[name].shape = shape;
    return detail::ArchitectureReader<T>("the translation", tensors)
        .build(nlohmann::json::parse(architecture), parameters);
  }

  Parameters<T> parameters_;  // The GIL guards them, and each problem has a copy of the values.
  Network network_;
};

template <class T>
void bind_network(nb::module_& module, const std::string& precision) {
  const auto array = nb::arg().noconvert();
  nb::class_<NetworkSolve<T>>(module, (precision + "NetworkSolve").c_str())
      .def("backward", &NetworkSolve<T>::backward, array, array, nb::arg().noconvert().none(),
           array, nb::arg());
  nb::class_<BuiltNetwork<T>>(module, (precision + "Network").c_str())
      .def(nb::init<const std::string&, const typename BuiltNetwork<T>::Shapes&>())
      .def("solve", &BuiltNetwork<T>::solve, nb::arg(), nb::arg(), nb::arg(), array, array,
           nb::arg().noconvert().none(), array, nb::arg());
}

}  // namespace

void bind_networks(nb::module_& module) {
  bind_network<float>(module, "Float");
  bind_network<double>(module, "Double");
}

}  // namespace costate::python
