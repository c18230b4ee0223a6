// Takes the place of canvas.cpp in a build without Cairo.

#include <costate/errors.hpp>

#include "plot/canvas.hpp"

namespace costate::program {

const bool can_draw = false;

// NOLINTBEGIN(readability-*): they are declared for Cairo
Canvas::Canvas(int, int) {}
void Canvas::clip_to(Box) {}
void Canvas::clip_to_image() {}
void Canvas::fill(Box, Colour) {}
void Canvas::dot(double, double, double, Colour, double) {}
void Canvas::line(double, double, double, double, double, Colour) {}
void Canvas::text(int, int, std::string, TextStyle) {}
std::string Canvas::png() const { throw Error("this was built without Cairo, and cannot draw."); }
// NOLINTEND(readability-*)

}  // namespace costate::program
