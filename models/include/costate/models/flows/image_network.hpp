#pragma once

// A stack of convolutions, with the face of a Network. It copies the tile's rows into the
// pixel-major layout, runs the stack there, and copies the result back. A row with several tangents
// is copied once for each.
//
// It adds to the gradient as it pulls back, so it serves the discrete adjoint alone.

#include <costate/nn/stack/stack.hpp>

namespace costate::detail {

/// Carries a value and its tangents between a tile of rows and the pixel-major layout.
template <class T>
struct PixelMajor {
  Packing packing;
  int channels;
  int pixels;

  [[nodiscard]] COSTATE_HD int plane() const { return packing.plane(pixels); }

  /// `values` is the part of the jet that goes with channel 0. A cotangent of the value must count
  /// once, so only the first copy gets it.
  struct ToPixelMajor {
    COSTATE_HD void operator()(int index, const PixelMajor& self, Jet<T> to, WithTangents<T> from,
                               int values, Tile<T> active) const {
      const int place = index % self.plane();
      const int image = place / self.pixels;
      const int row = image / self.packing.copies;
      const int copy = image % self.packing.copies;
      const int feature = index / self.plane() * self.pixels + place % self.pixels;
      const bool inside =
          row < self.packing.pixel_major_rows && (active.data == nullptr || active(0, row) != 0);
      to.parts[values].data[index] =
          inside && (values == 0 || copy == 0) ? from[0](feature, row) : T(0);
      to.parts[1 - values].data[index] = inside ? from[1 + copy](feature, row) : T(0);
    }
  };

  /// The value's cotangent is the sum over the copies.
  struct FromPixelMajor {
    COSTATE_HD void operator()(int index, const PixelMajor& self, WithTangents<T> to, Jet<T> from,
                               int values) const {
      const int feature = index / self.packing.pixel_major_rows;
      const int row = index % self.packing.pixel_major_rows;
      int at = feature / self.pixels * self.plane() + row * self.packing.copies * self.pixels +
               feature % self.pixels;
      for (int copy = 0; copy < self.packing.copies; ++copy, at += self.pixels) {
        if (values == 1 || copy == 0) to[0](feature, row) += from.parts[values].data[at];
        to[1 + copy](feature, row) = from.parts[1 - values].data[at];
      }
    }
  };
};

template <class T, class SomeTeam>
class ImageNetwork {
 public:
  struct Description {
    const Stack<T, SomeTeam>* stack;
    int tape_size;
    int scratch_size;
    PixelMajor<T> layout;
    const T* derived;
    T* gradient;
    /// Otherwise the pull-back runs the stack again. The exact trace has too many tapes to keep.
    bool keeps_tape;

    [[nodiscard]] COSTATE_HD int inputs() const { return layout.channels * layout.pixels; }
    [[nodiscard]] COSTATE_HD int outputs() const { return inputs(); }
  };

  COSTATE_HD ImageNetwork(const Description& description, int parts)
      : own_(description), parts_(parts) {}

  // The tape holds t, the input and the output; the scratch, spare room and the cotangent.

  [[nodiscard]] COSTATE_HD int parts() const { return parts_; }
  [[nodiscard]] COSTATE_HD int tape_size() const {
    return 1 + 2 * features() + (own_.keeps_tape ? own_.tape_size : 0);
  }
  [[nodiscard]] COSTATE_HD int scratch_size() const {
    return 1 + features() + own_.scratch_size + (own_.keeps_tape ? 0 : own_.tape_size);
  }
  COSTATE_HD static int pullback_size() { return 0; }
  COSTATE_HD static int probe_count() { return 0; }

  [[nodiscard]] COSTATE_HD WithTangents<T> input(Tile<T> tape) const { return parts_at(tape, 1); }
  [[nodiscard]] COSTATE_HD WithTangents<T> output(Tile<T> tape) const {
    return parts_at(tape, 1 + features());
  }
  [[nodiscard]] COSTATE_HD WithTangents<T> cotangent(Tile<T> scratch) const {
    return parts_at(scratch, 1);
  }

  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD void forward(SomeTeam team, const T* values, Tile<double> t, Tile<T> tape,
                          Tile<T> scratch) const {
    for_each_time(team, RoundTime{}, tape, t);
    const Frame<T> frame = frame_of(values, tape, scratch);
    run(team, frame, tape);
    from_pixel_major(team, output(tape), own_.stack->output(frame), 0);
  }

  /// t gets no cotangent.
  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD void pull_back(SomeTeam team, const T* values, Tile<T> tape, Tile<T> /*saved*/,
                            Tile<T> scratch, Tile<T> active, Tile<T> /*t_bar*/) const {
    Frame<T> frame = frame_of(values, tape, scratch);
    frame.gradient = own_.gradient;
    const bool spoiled = clear_spoiled_rows(team, tape.from(1), tape.from(1 + features()),
                                            features(), active, scratch.only(0));
    if (spoiled || !own_.keeps_tape) run(team, frame, tape);
    to_pixel_major(team, own_.stack->output_bar(frame), cotangent(scratch), 1, active);
    own_.stack->pull_back(team, frame);
    from_pixel_major(team, cotangent(scratch), own_.stack->input_bar(frame), 1);
  }

  COSTATE_HD static void accumulate(const auto&... /*unused*/) {}
  COSTATE_HD static void probe(const auto&... /*unused*/) {}

 private:
  [[nodiscard]] COSTATE_HD int features() const { return own_.inputs() * parts_; }
  [[nodiscard]] COSTATE_HD WithTangents<T> parts_at(Tile<T> tile, int feature) const {
    return {tile.from(feature).data, parts_, tile.stride};
  }

  [[nodiscard]] Frame<T> frame_of(const T* values, Tile<T> tape, Tile<T> scratch) const {
    const Tile<T> own_scratch = scratch.from(1 + features());
    return {{values, own_.derived, nullptr, {}, tape.only(0), /*has_tangents=*/true},
            own_.keeps_tape ? tape.from(1 + 2 * features()) : own_scratch.from(own_.scratch_size),
            own_scratch};
  }

  void run(SomeTeam team, const Frame<T>& frame, Tile<T> tape) const {
    to_pixel_major(team, own_.stack->input(frame), input(tape), 0, {});
    own_.stack->forward(team, frame);
  }

  void to_pixel_major(SomeTeam team, Jet<T> to, WithTangents<T> from, int values,
                      Tile<T> active) const {
    const PixelMajor<T>& layout = own_.layout;
    team.for_each_index(layout.channels * layout.plane(), typename PixelMajor<T>::ToPixelMajor{},
                        layout, to, from, values, active);
  }
  void from_pixel_major(SomeTeam team, WithTangents<T> to, Jet<T> from, int values) const {
    fill(team, Tile<T>{to.data, to.lanes}, features(), 0);
    team.for_each_index(own_.inputs() * own_.layout.packing.pixel_major_rows,
                        typename PixelMajor<T>::FromPixelMajor{}, own_.layout, to, from, values);
  }

  Description own_;
  int parts_;
};

}  // namespace costate::detail
