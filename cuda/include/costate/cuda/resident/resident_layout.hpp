#pragma once

// Where the resident kernel keeps a network in shared memory: the parameters of every layer, sums
// for their gradient in the same order, and a panel of activations before and after each layer.
//
// Matrices and panels are cut into squares of 8 x 8 floats. A panel is a matrix of features by
// rows, whose squares take turns between the value and its tangents.

#include <costate/math.hpp>

namespace costate::detail {

struct ResidentLayout {
  static constexpr int most_layers = 5;
  static constexpr int most_features = 128;
  static constexpr int most_parts = 3;
  /// The rows that go through the network together, and the side of a square.
  static constexpr int side = 8;
  static constexpr int square_bytes = side * side * sizeof(float);
  static constexpr int features_of_warp = 2 * side;
  /// A unit's bias, shift, gate weight and gate bias.
  static constexpr int unit_bytes = 4 * sizeof(float);
  /// What a warp leaves for the probes of a layer: each part's sum over inputs and over outputs,
  /// and the sum over the units.
  static constexpr int probe_terms = 2 * most_parts + 1;

  /// The places are in bytes. A thread reads all of this with two loads.
  struct alignas(16) Layer {
    int input_squares;
    int output_squares;
    int matrix_at;
    int inputs_at;
    int outputs_at;
    int units_at;
  };

  Layer layers[most_layers];
  int sums_at;
  int row_sums_at;  // Each warp's share of the sums over features, for probes and for t.
  int bytes;

  COSTATE_HD static int squares_for(int features) { return (features + side - 1) / side; }
  COSTATE_HD static int warps_for(int features) { return (squares_for(features) + 1) / 2; }

  /// `widths` are those of the input and of each of `depth` layers.
  COSTATE_HD void lay_out(const int* widths, int depth, int parts, bool differentiable) {
    int at = 0;
    int warps = 0;
    COSTATE_ROLLED
    for (int l = 0; l < depth; ++l) {
      Layer& layer = layers[l];
      layer.input_squares = squares_for(widths[l]);
      layer.output_squares = squares_for(widths[l + 1]);
      layer.matrix_at = at;
      layer.units_at = at + layer.input_squares * layer.output_squares * square_bytes;
      at = layer.units_at + warps_for(widths[l + 1]) * features_of_warp * unit_bytes;
    }
    sums_at = at;
    if (differentiable) at *= 2;
    COSTATE_ROLLED
    for (int l = 0; l <= depth; ++l) {
      if (l < depth) layers[l].inputs_at = at;
      if (l > 0) layers[l - 1].outputs_at = at;
      at += 2 * warps_for(widths[l]) * parts * square_bytes;
      warps = larger(warps, warps_for(widths[l]));
    }
    row_sums_at = at;
    const int row_sums = differentiable ? warps * (1 + depth * probe_terms) : 0;
    bytes = at + row_sums * side * static_cast<int>(sizeof(float));
  }
};

}  // namespace costate::detail
