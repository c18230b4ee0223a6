#include "support/data_parallel.hpp"

namespace costate::test {

template Numbers train_case(const Cpu&, std::string_view);

}  // namespace costate::test
