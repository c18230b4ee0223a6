#pragma once

// Flows take long to compile, so the program, tests and benchmarks share one copy a precision.

#include <costate/models/check_flow_gradient.hpp>
#include <costate/models/density.hpp>
#include <costate/models/trainer.hpp>

extern template class costate::detail::FlowMapJob<float>;
extern template class costate::detail::FlowMapJob<double>;
extern template class costate::detail::FlowGradientJob<float>;
extern template class costate::detail::FlowGradientJob<double>;
