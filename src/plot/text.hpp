#pragma once

#include <cstdint>
#include <string_view>

#include "plot/canvas.hpp"

namespace costate::program {

struct TextStyle {
  int size = 17;
  /// The part of the text that lies at the given point: 0 its start, 0.5 its middle, 1 its end.
  double anchor = 0.5;
  /// Runs from bottom to top.
  bool upright = false;
};

/// Draws UTF-8 text, centred across its line on (x, y). It uses a sans-serif font of the system,
/// or a built-in ASCII one if there is none.
void draw_text(Canvas& canvas, int x, int y, std::string_view text, TextStyle style = {});

}  // namespace costate::program
