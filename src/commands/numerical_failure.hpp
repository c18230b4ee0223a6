#pragma once

#include <costate/errors.hpp>

#include <optional>
#include <string>

namespace costate::program {

/// Runs `action`, and returns why it failed if the numbers are to blame.
std::optional<std::string> numerical_failure(const auto& action) {
  try {
    action();
    return std::nullopt;
  } catch (const UsageError&) {
    throw;
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace costate::program
