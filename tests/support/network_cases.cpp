#include "support/network_cases.hpp"

#include "runtime/flows.hpp"

namespace costate::test {

template std::vector<double> expect_network_case(const Cpu&, const std::string&, Adjoint, bool);
template std::vector<double> every_layer_numbers(const Cpu&);

}  // namespace costate::test
