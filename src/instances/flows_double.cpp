#include "instances/flows.hpp"

template class costate::detail::FlowMapJob<double>;
template class costate::detail::FlowGradientJob<double>;
