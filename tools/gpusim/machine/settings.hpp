#pragma once

#include <array>
#include <iomanip>
#include <istream>
#include <sstream>
#include <string>

namespace gpusim {

inline constexpr int max_devices = 8;

/// What the launcher tells the stand-in libraries, through the environment.
struct Settings {
  int devices = 1;
  bool pedantic = false;
  double patience = 2;
  std::string report;
  std::string ptxas;
  // Counted from 1; 0 for never.
  int fail_allocation = 0;
  int fail_collective = 0;
  int kill_at_collective = 0;
  int kill_rank = 0;
  bool watchdog = false;
  bool spoil_captures = false;
  bool spoil_tensor_cores = false;
  bool hang_on_release = false;
  int busy_device = -1;
  std::array<int, max_devices> architectures{80, 80, 80, 80, 80, 80, 80, 80};

  [[nodiscard]] std::string encode() const {
    std::ostringstream text;
    text << devices << ' ' << pedantic << ' ' << patience << ' ' << fail_allocation << ' '
         << fail_collective << ' ' << kill_at_collective << ' ' << kill_rank << ' ' << watchdog
         << ' ' << spoil_captures << ' ' << hang_on_release << ' ' << busy_device << ' ';
    for (const int architecture : architectures) text << architecture << ' ';
    text << spoil_tensor_cores << ' ' << std::quoted(report) << ' ' << std::quoted(ptxas);
    return text.str();
  }
  static Settings decode(const std::string& encoded) {
    std::istringstream text(encoded);
    Settings result;
    text >> result.devices >> result.pedantic >> result.patience >> result.fail_allocation >>
        result.fail_collective >> result.kill_at_collective >> result.kill_rank >>
        result.watchdog >> result.spoil_captures >> result.hang_on_release >> result.busy_device;
    for (int& architecture : result.architectures) text >> architecture;
    text >> result.spoil_tensor_cores >> std::quoted(result.report) >> std::quoted(result.ptxas);
    return result;
  }
};

inline constexpr const char* settings_variable = "GPUSIM_SETTINGS";

const Settings& settings();

}  // namespace gpusim
