#include "plot/text.hpp"

#include <costate/models/files/files.hpp>

#include <stb_easy_font.h>
#include <stb_truetype.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

namespace costate::program {
namespace {

/// One pixel of a line of text, measured from the middle of the line's start.
struct Ink {
  int along;
  int across;
  double cover;
};

struct Lettering {
  std::vector<Ink> ink;
  int length = 0;
};

std::string system_font() {
#ifdef COSTATE_FONT
  if (access(COSTATE_FONT, R_OK) == 0) return detail::read_file(COSTATE_FONT);
#endif
  for (const char* path :
       {"/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf",
        "/usr/share/fonts/dejavu-sans-fonts/DejaVuSans.ttf", "/usr/share/fonts/TTF/DejaVuSans.ttf",
        "/System/Library/Fonts/Supplemental/Arial.ttf"}) {
    if (access(path, R_OK) == 0) return detail::read_file(path);
  }
  return {};
}

std::vector<int> code_points(std::string_view text) {
  std::vector<int> points;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const int marker_bits = std::countl_one(byte);
    const int payload = byte & (0x7F >> marker_bits);
    if (marker_bits == 1 && !points.empty()) {
      points.back() = (points.back() & 0xFFFF) << 6 | payload;
    } else {
      points.push_back(payload);
    }
  }
  return points;
}

Lettering set_in_font(const stbtt_fontinfo& font, std::string_view text, int size) {
  const float scale = stbtt_ScaleForPixelHeight(&font, static_cast<float>(size));
  Lettering result;
  for (const int point : code_points(text)) {
    Box box{};
    unsigned char* const bitmap = stbtt_GetCodepointBitmap(&font, scale, scale, point, &box.width,
                                                           &box.height, &box.left, &box.top);
    for (int i = 0; bitmap != nullptr && i < box.width * box.height; ++i) {
      result.ink.push_back({result.length + box.left + i % box.width,
                            box.top + i / box.width + size / 3, bitmap[i] / 255.0});
    }
    stbtt_FreeBitmap(bitmap, nullptr);
    int advance = 0;
    stbtt_GetCodepointHMetrics(&font, point, &advance, nullptr);
    result.length += static_cast<int>(std::lround(static_cast<float>(advance) * scale));
  }
  return result;
}

Lettering set_in_strokes(std::string_view text) {
  constexpr int zoom = 2;
  struct Corner {
    float x, y, z, colour;
  };
  std::string ascii;
  for (const int point : code_points(text))
    ascii += point >= ' ' && point <= '~' ? static_cast<char>(point) : '?';
  std::vector<std::array<Corner, 4>> strokes(16 * ascii.size() + 1);
  strokes.resize(static_cast<std::size_t>(
      stb_easy_font_print(0, -4, ascii.data(), nullptr, strokes.data(),
                          static_cast<int>(strokes.size() * sizeof strokes[0]))));
  Lettering result{{}, zoom * stb_easy_font_width(ascii.data())};
  for (const auto& stroke : strokes) {
    for (int y = zoom * static_cast<int>(stroke[0].y); y < zoom * static_cast<int>(stroke[2].y);
         ++y) {
      for (int x = zoom * static_cast<int>(stroke[0].x); x < zoom * static_cast<int>(stroke[2].x);
           ++x) {
        result.ink.push_back({x, y, 1});
      }
    }
  }
  return result;
}

}  // namespace

void draw_text(Canvas& canvas, int x, int y, std::string_view text, TextStyle style) {
  static const std::string font_file = system_font();
  stbtt_fontinfo font;
  const bool has_font =
      !font_file.empty() &&
      stbtt_InitFont(&font, reinterpret_cast<const unsigned char*>(font_file.data()), 0) != 0;
  text = text.substr(0, 60);  // More would run into the next panel.
  const Lettering lettering = has_font ? set_in_font(font, text, style.size) : set_in_strokes(text);
  for (const Ink& ink : lettering.ink) {
    const int along = ink.along - static_cast<int>(style.anchor * lettering.length);
    canvas.blend(x + (style.upright ? ink.across : along),
                 y + (style.upright ? -along : ink.across), {30, 30, 30}, ink.cover);
  }
}

}  // namespace costate::program
