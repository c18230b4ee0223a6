#include "machine/stop.hpp"

#include <unistd.h>
#include <cstdio>
#include <cstdlib>

#include "machine/settings.hpp"

namespace gpusim {

const Settings& settings() {
  static const Settings* const given = [] {
    const char* const encoded = std::getenv(settings_variable);  // NOLINT(concurrency-mt-unsafe)
    return new Settings(encoded == nullptr ? Settings{} : Settings::decode(encoded));
  }();
  return *given;
}

void stop(int status, const std::string& message) {
  const auto& describe = the<Whereabouts>().describe;
  const std::string report =
      text("gpusim: ", message, describe ? "\n  in " + describe() : "", "\n");
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::fputs(report.c_str(), stderr));
  _exit(status);
}

}  // namespace gpusim
