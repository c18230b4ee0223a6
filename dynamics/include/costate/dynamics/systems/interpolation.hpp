#pragma once

#include <cstdint>

namespace costate {

/// How a signal runs between its samples.
enum class Interpolation : std::uint8_t {
  hold,    ///< Each sample lasts until the next.
  linear,  ///< Straight lines.
  cubic,  ///< A cubic with a continuous slope, which is that of the parabola through three samples.
};

}  // namespace costate
