#include "commands/command_line.hpp"

int main(int argc, char** argv) {
  return costate::program::run_program({argv + (argc > 0 ? 1 : 0), argv + argc});
}
