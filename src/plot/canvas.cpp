#include "plot/canvas.hpp"

#include <costate/errors.hpp>

#include <cairo.h>
#include <fontconfig/fontconfig.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace costate::program {
namespace {

void set_colour(cairo_t* cairo, Colour colour, double opacity = 1) {
  cairo_set_source_rgba(cairo, colour.red / 255, colour.green / 255, colour.blue / 255, opacity);
}

/// Cairo's coordinates are fixed-point numbers, and far ones would wrap around into the picture.
double near(double coordinate) { return std::clamp(coordinate, -3e4, 3e4); }

/// Prefers the font that the build found to the system's, which a user without root may lack.
bool use_font_of_build() {
  const std::shared_ptr<FcConfig> fonts(FcConfigCreate(), FcConfigDestroy);
  return FcConfigAppFontAddFile(fonts.get(), reinterpret_cast<const FcChar8*>(COSTATE_FONT)) != 0 &&
         FcConfigSetCurrent(fonts.get()) != 0;
}

void require_success(cairo_status_t status) {
  if (status != CAIRO_STATUS_SUCCESS)
    throw Error(std::string("cannot draw the picture: ") + cairo_status_to_string(status) + ".");
}

}  // namespace

const bool can_draw = true;

Canvas::Canvas(int width, int height) {
  cairo_surface_t* const image = cairo_image_surface_create(CAIRO_FORMAT_RGB24, width, height);
  cairo_ = {cairo_create(image), cairo_destroy};
  cairo_surface_destroy(image);  // The context holds it now.
  cairo_set_line_cap(cairo_.get(), CAIRO_LINE_CAP_ROUND);
  fill({0, 0, width, height}, {255, 255, 255});
}

void Canvas::clip_to(Box box) {
  clip_to_image();
  cairo_rectangle(cairo_.get(), box.left, box.top, box.width, box.height);
  cairo_clip(cairo_.get());
}

void Canvas::clip_to_image() { cairo_reset_clip(cairo_.get()); }

void Canvas::fill(Box box, Colour colour) {
  set_colour(cairo_.get(), colour);
  cairo_rectangle(cairo_.get(), box.left, box.top, box.width, box.height);
  cairo_fill(cairo_.get());
}

void Canvas::dot(double x, double y, double radius, Colour colour, double opacity) {
  if (!std::isfinite(x + y)) return;
  set_colour(cairo_.get(), colour, opacity);
  cairo_arc(cairo_.get(), near(x), near(y), radius, 0, 2 * std::numbers::pi);
  cairo_fill(cairo_.get());
}

void Canvas::line(double x0, double y0, double x1, double y1, double thickness, Colour colour) {
  if (!std::isfinite(x0 + y0 + x1 + y1)) return;
  set_colour(cairo_.get(), colour);
  cairo_set_line_width(cairo_.get(), thickness);
  cairo_move_to(cairo_.get(), near(x0), near(y0));
  cairo_line_to(cairo_.get(), near(x1), near(y1));
  cairo_stroke(cairo_.get());
}

void Canvas::text(int x, int y, std::string text, TextStyle style) {
  [[maybe_unused]] static const bool once = use_font_of_build();
  // More would run into the next panel. The cut must fall between characters.
  std::size_t end = std::min<std::size_t>(text.size(), 60);
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80U) --end;
  text.resize(end);

  // Text that Cairo refuses spoils its context, which must not cost the whole picture.
  const std::shared_ptr<cairo_t> own(cairo_create(cairo_get_target(cairo_.get())), cairo_destroy);
  cairo_t* const cairo = own.get();
  cairo_translate(cairo, x, y);
  if (style.upright) cairo_rotate(cairo, -std::numbers::pi / 2);
  cairo_set_font_size(cairo, style.size);
  cairo_text_extents_t extents;
  cairo_text_extents(cairo, text.c_str(), &extents);
  cairo_move_to(cairo, std::round(-style.anchor * extents.x_advance), std::round(style.size / 3));
  set_colour(cairo, {30, 30, 30});
  // As outlines, it does not depend on the system's settings for screens.
  cairo_text_path(cairo, text.c_str());
  cairo_fill(cairo);
}

std::string Canvas::png() const {
  require_success(cairo_status(cairo_.get()));
  std::string bytes;
  const auto append = [](void* to, const unsigned char* data, unsigned size) {
    static_cast<std::string*>(to)->append(reinterpret_cast<const char*>(data), size);
    return CAIRO_STATUS_SUCCESS;
  };
  require_success(
      cairo_surface_write_to_png_stream(cairo_get_target(cairo_.get()), append, &bytes));
  return bytes;
}

}  // namespace costate::program
