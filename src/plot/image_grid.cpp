#include "plot/image_grid.hpp"

#include <costate/errors.hpp>

#include <algorithm>
#include <cmath>

#include "plot/canvas.hpp"

namespace costate::program {

std::string plot_images(const Matrix<double>& rows, const std::vector<int>& shape, double white) {
  constexpr int gap = 2;
  detail::require(rows.size() <= 1 << 24,
                  "a picture holds at most 2^24 values. Draw fewer images.");
  const int height = shape[1];
  const int width = shape[2];
  const auto count = static_cast<int>(rows.rows());
  const auto across = static_cast<int>(std::ceil(std::sqrt(count)));
  const int zoom = std::max(1, 640 / (across * std::max(height, width)));
  const int pitch_x = zoom * width + gap;
  const int pitch_y = zoom * height + gap;
  Canvas canvas(across * pitch_x + gap, (count + across - 1) / across * pitch_y + gap);

  for (int image = 0; image < count; ++image) {
    for (int pixel = 0; pixel < height * width; ++pixel) {
      const auto level = [&](int channel) {
        const double value = rows(image, (shape[0] == 3 ? channel : 0) * height * width + pixel);
        return value > 0 ? 255 * std::min(value / white, 1.0) : 0;
      };
      canvas.fill({gap + image % across * pitch_x + pixel % width * zoom,
                   gap + image / across * pitch_y + pixel / width * zoom, zoom, zoom},
                  {level(0), level(1), level(2)});
    }
  }
  return canvas.png();
}

}  // namespace costate::program
