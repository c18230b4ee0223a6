// The callback route. The build compiles this once for each precision.

#include <costate/sharding/arguments/system.hpp>
#include <costate/sharding/calls/pull_back.hpp>

#include <functional>

#include "callback_field.hpp"
#include "long_row.hpp"

namespace costate::python {
namespace {

template <class T>
class CallbackSolve {
 public:
  /// `callbacks` also describes the problem. `states` [times x state] receives the solution, and
  /// must then stay as it is.
  CallbackSolve(const nb::handle& callbacks, Options options, const std::vector<double>& times,
                const Array& y0, const Array& states)
      : calls_{callbacks,
               {},
               {},
               nb::cast<int>(callbacks.attr("network_values")),
               nb::cast<bool>(callbacks.attr("reads_time"))},
        held_(states),
        columns_(static_cast<Index>(y0.size())),
        states_(rows_of<T>(states, 1, columns_ * std::ssize(times))) {
    // Autograd says which tensors the dynamics read, and Python sees to the others.
    options.allow_unread = true;
    options.memory_per_row = std::size_t{256} << 20;
    Parameters<T> parameters;
    const auto add = [&](const std::string& name, const Array& values) {
      const auto count = static_cast<Index>(values.size());
      return parameters.add(name, Eigen::Map<const Vector<T>>(values_of<T>(values, count), count));
    };
    for (const auto& [name, values] :
         nb::cast<std::vector<std::pair<std::string, Array>>>(callbacks.attr("named_values")()))
      calls_.blocks.push_back(add(name, values));

    System system(CallbackDynamics<T, true>{&calls_});
    const auto jumps = nb::cast<std::vector<double>>(callbacks.attr("jumps"));
    if (nb::cast<bool>(callbacks.attr("trains_jumps"))) {
      const Eigen::Map<const Vector<double>> values(jumps.data(), std::ssize(jumps));
      system = system.jump_at(parameters.add("jump_t", values));
    } else {
      system = system.jump_at(jumps);
    }

    const auto run = [&](const auto& dynamics) {
      const Eigen::Map<const Matrix<T>> row(values_of<T>(y0, columns_), 1, columns_);
      solve(detail::make_problem<T>("solve", dynamics, parameters, row, times, options));
    };
    if (nb::cast<bool>(callbacks.attr("has_event"))) {
      run(system.stop_when(CallbackCondition<T>{&calls_}));
    } else if (!jumps.empty()) {
      run(system);
    } else if (nb::cast<bool>(callbacks.attr("is_smooth"))) {
      run(CallbackDynamics<T, false>{&calls_});
    } else {
      run(CallbackDynamics<T, true>{&calls_});
    }
  }
  // The problem points to `calls_`.
  CallbackSolve(const CallbackSolve&) = delete;
  CallbackSolve& operator=(const CallbackSolve&) = delete;
  ~CallbackSolve() = default;

  [[nodiscard]] double largest_state() const { return calls_.largest_state; }
  /// NaN if there was no event.
  [[nodiscard]] double event_time() const { return event_time_; }

  std::vector<double> backward(const nb::handle& callbacks, const Array& states_bar,
                               double event_time_bar, const Array& y0_bar,
                               const Array& parameters_bar) {
    calls_.object = callbacks;
    const Gradient<T> gradient =
        pull_back_(rows_of<T>(states_bar, 1, states_.columns),
                   Matrix<double>::Constant(1, std::isnan(event_time_) ? 0 : 1, event_time_bar));
    std::copy_n(gradient.y0.data(), columns_, values_of<T>(y0_bar, columns_));
    return hand_over(gradient, parameters_bar);
  }

 private:
  /// Returns `pass(devices)`. Each pass has devices of its own, whose memory goes when it has ended
  /// and the last tensor that refers to it is gone.
  auto on_new_devices(const auto& pass) {
    auto* const devices = new LongRowDevices;
    const nb::capsule owner(devices,
                            [](void* any) noexcept { delete static_cast<LongRowDevices*>(any); });
    calls_.owner = owner;
    return pass(*devices);
  }

  template <class Problem>
  void solve(Problem problem) {
    const detail::Solution<T> solution = on_new_devices([&](const LongRowDevices& devices) {
      return detail::run_job<detail::SolveJob<Problem>>(devices, problem);
    });
    std::copy_n(solution.states.data(), states_.columns, states_.writable<T>());
    if (solution.event_times.size() > 0) event_time_ = solution.event_times(0, 0);
    pull_back_ = [this, own = std::move(problem)](const auto& seeds, const auto& event_seeds) {
      return on_new_devices([&](const LongRowDevices& devices) {
        return detail::pull_back(devices, own, states_, seeds, event_seeds);
      });
    };
  }

  Callbacks<T> calls_;
  Array held_;
  Index columns_;
  detail::RowStorage states_;
  double event_time_ = detail::not_a_number<double>();
  std::function<Gradient<T>(const detail::RowStorage&, const Matrix<double>&)> pull_back_;
};

}  // namespace

template <class T>
void bind_callbacks(nb::module_& module, const char* name) {
  const auto array = nb::arg().noconvert();
  nb::class_<CallbackSolve<T>>(module, name)
      .def(nb::init<const nb::handle&, Options, const std::vector<double>&, const Array&,
                    const Array&>(),
           nb::arg(), nb::arg(), nb::arg(), array, array)
      .def_prop_ro("largest_state", &CallbackSolve<T>::largest_state)
      .def_prop_ro("event_time", &CallbackSolve<T>::event_time)
      .def("backward", &CallbackSolve<T>::backward, nb::arg(), array, nb::arg(), array, array);
}

template void bind_callbacks<COSTATE_SCALAR>(nb::module_&, const char*);

}  // namespace costate::python
