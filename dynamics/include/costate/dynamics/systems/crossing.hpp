#pragma once

#include <cstdint>

namespace costate {

/// Which way a condition must pass through zero, as the solve proceeds, to make an event.
enum class Crossing : std::uint8_t { either, rising, falling };

}  // namespace costate
