#include "instances/flows.hpp"

template class costate::detail::FlowMapJob<float>;
template class costate::detail::FlowGradientJob<float>;
