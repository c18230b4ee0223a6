#pragma once

// The ways to join a layer's input x with the result b of its branch. Each has
//
//   output_shape(x, b);
//   forward(team, tiles)     which writes y;
//   split(team, tiles)       which writes the bar of b from that of y, and makes the latter the
//                            part of x's that does not pass through the branch.

#include <costate/nn/layer.hpp>
#include <costate/tile/team.hpp>

#include <algorithm>

namespace costate::detail {

template <class T>
struct JoinTiles {
  WithTangents<T> x;
  WithTangents<T> b;
  WithTangents<T> y;
  WithTangents<T> bar;
  WithTangents<T> b_bar;
  int x_size;
  int b_size;
  int pixels;  // The values of x at one index along its first axis.
  bool b_is_vector;
};

struct Sum {
  static constexpr const char* name = "Residual";

  static Shape output_shape(const Shape& x, const Shape& b) {
    require(x == b, "its layers turn ", shape_text(x), " into ", shape_text(b),
            ", which cannot be added to it.");
    return x;
  }

  struct AddBoth {
    COSTATE_HD void operator()(auto at, auto y, auto x, auto b) const { y[at] = x[at] + b[at]; }
  };

  template <class T>
  static void forward(Team auto team, const JoinTiles<T>& in) {
    team.template for_each<T>(in.x.count * in.x_size, AddBoth{}, in.y.flat(), in.x.flat(),
                              in.b.flat());
  }
  template <class T>
  static void split(Team auto team, const JoinTiles<T>& in) {
    copy(team, in.b_bar.flat(), in.bar.flat(), in.x.count * in.x_size);
  }
};

struct Concatenation {
  static constexpr const char* name = "Concat";

  static Shape output_shape(Shape x, const Shape& b) {
    require(b.size() == 1 || std::equal(x.begin() + 1, x.end(), b.begin() + 1, b.end()),
            "its layers give ", shape_text(b), ", which cannot follow ", shape_text(x),
            " along the first axis.");
    x[0] += b[0];
    return x;
  }

  struct Spread {
    template <class T>
    COSTATE_HD void operator()(auto at, const JoinTiles<T>& in, int repeats) const {
      for (int c = 0; c < in.b.count; ++c)
        in.y[c].from(in.x_size)[at] = in.b[c][at.with_feature(at.feature / repeats)];
    }
  };

  struct Gather {
    template <class V, class T>
    COSTATE_HD void operator()(TileIndex<V> at, const JoinTiles<T>& in, int repeats) const {
      for (int c = 0; c < in.b.count; ++c) {
        V sum(0);
        for (int i = 0; i < repeats; ++i)
          sum += in.bar[c][at.with_feature(in.x_size + at.feature * repeats + i)];
        in.b_bar[c][at] = sum;
      }
    }
  };

  template <class T>
  static void forward(Team auto team, const JoinTiles<T>& in) {
    const int repeats = in.b_is_vector ? in.pixels : 1;
    copy(team, in.y.flat(), in.x.flat(), in.x.count * in.x_size);
    team.template for_each<T>(in.b_size * repeats, Spread{}, in, repeats);
  }
  template <class T>
  static void split(Team auto team, const JoinTiles<T>& in) {
    team.template for_each<T>(in.b_size, Gather{}, in, in.b_is_vector ? in.pixels : 1);
  }
};

/// y = x (1 + s) + h, where b is s and then h. For a tangent, y_c = x_c (1 + s) + x s_c + h_c.
struct Modulation {
  static constexpr const char* name = "ScaleShift";

  static Shape output_shape(const Shape& x, const Shape& b) {
    require(size_of(b) == 2 * x[0], "its layers give ", shape_text(b), ", but ", shape_text(x),
            " needs ", x[0], " scales and then as many shifts.");
    return x;
  }

  struct Modulate {
    template <class V, class T>
    COSTATE_HD void operator()(TileIndex<V> at, const JoinTiles<T>& in) const {
      const auto scale = at.with_feature(at.feature / in.pixels);
      const auto shift = at.with_feature(in.b_size / 2 + scale.feature);
      for (int c = 0; c < in.x.count; ++c) {
        in.y[c][at] = in.x[c][at] * (V(1) + in.b[0][scale]) + in.b[c][shift];
        if (c > 0) in.y[c][at] += in.x[0][at] * in.b[c][scale];
      }
    }
  };

  /// For all the pixels of one channel.
  struct Demodulate {
    template <class V, class T>
    COSTATE_HD void operator()(TileIndex<V> scale, const JoinTiles<T>& in) const {
      const auto shift = scale.with_feature(in.b_size / 2 + scale.feature);
      for (int c = 0; c < in.x.count; ++c) in.b_bar[c][scale] = in.b_bar[c][shift] = V(0);
      for (int i = 0; i < in.pixels; ++i) {
        const auto at = scale.with_feature(scale.feature * in.pixels + i);
        for (int c = 0; c < in.x.count; ++c) {
          const V y_bar = in.bar[c][at];
          in.b_bar[c][shift] += y_bar;
          in.b_bar[0][scale] += y_bar * in.x[c][at];
          in.bar[c][at] = y_bar * (V(1) + in.b[0][scale]);
          if (c == 0) continue;
          in.b_bar[c][scale] += y_bar * in.x[0][at];
          in.bar[0][at] += y_bar * in.b[c][scale];
        }
      }
    }
  };

  template <class T>
  static void forward(Team auto team, const JoinTiles<T>& in) {
    team.template for_each<T>(in.x_size, Modulate{}, in);
  }
  template <class T>
  static void split(Team auto team, const JoinTiles<T>& in) {
    team.template for_each<T>(in.b_size / 2, Demodulate{}, in);
  }
};

}  // namespace costate::detail
