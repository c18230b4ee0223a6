#include "cases.hpp"

int main(int argc, char** argv) try {
  cases::Cases all = cases::kernel_faults();
  for (cases::Cases more :
       {cases::host_faults(), cases::collectives(), cases::instructions(), cases::libraries()})
    all.merge(more);
  all.at(argc > 1 ? argv[1] : "")(argc > 2);
  cases::ok(cudaGetLastError());
  std::puts("ok");
} catch (const std::exception& error) {
  std::printf("%s\n", error.what());
  return 2;
}
