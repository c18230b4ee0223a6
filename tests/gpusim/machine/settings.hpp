#pragma once

#include <istream>
#include <sstream>
#include <string>

namespace gpusim {

/// What the launcher tells the stand-in libraries, through the environment.
struct Settings {
  int devices = 1;
  bool pedantic = false;
  double patience = 2;
  std::string report;
  // Counted from 1; 0 for never.
  int fail_allocation = 0;
  int fail_collective = 0;
  int kill_at_collective = 0;
  int kill_rank = 0;

  [[nodiscard]] std::string encode() const {
    std::ostringstream text;
    text << devices << ' ' << pedantic << ' ' << patience << ' ' << fail_allocation << ' '
         << fail_collective << ' ' << kill_at_collective << ' ' << kill_rank << ' ' << report;
    return text.str();
  }
  static Settings decode(const std::string& encoded) {
    std::istringstream text(encoded);
    Settings result;
    text >> result.devices >> result.pedantic >> result.patience >> result.fail_allocation >>
        result.fail_collective >> result.kill_at_collective >> result.kill_rank >> std::ws;
    std::getline(text, result.report);
    return result;
  }
};

inline constexpr const char* settings_variable = "GPUSIM_SETTINGS";
inline constexpr int max_devices = 8;

const Settings& settings();

}  // namespace gpusim
