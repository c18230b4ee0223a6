#pragma once

// A function that is given by its values at knots. Both are blocks of parameters, so every device
// has a copy, and they are differentiated like any others.

#include <costate/dynamics/fields/row_arguments.hpp>
#include <costate/dynamics/systems/cubic_piece.hpp>
#include <costate/dynamics/systems/interpolation.hpp>
#include <costate/registry/parameters.hpp>
#include <costate/search.hpp>

#include <initializer_list>
#include <iterator>
#include <string>

namespace costate {
namespace detail {

/// The first knot that is not finite or not above the one before it, or `count`.
template <class T>
COSTATE_HD int first_bad_knot(const T* knots, int count) {
  int i = 0;
  while (i < count && is_finite(knots[i]) && (i == 0 || knots[i] > knots[i - 1])) ++i;
  return i;
}

/// The number of knots at or below x. NaN lies in the first piece, which passes it on.
template <class T>
struct KnotsPassed {
  const T* knots;
  int count;

  struct IsBeyond {
    const T* knots;
    double x;

    COSTATE_HD bool operator()(int i) const { return knots[i] > x; }
  };

  COSTATE_HD int operator()(double x) const {
    if (!is_finite(x) && !is_infinite(x)) return 1;
    return first_where(0, count, IsBeyond{knots, x});
  }
};

/// A table between two knots. Beyond its ends, both knots are the nearest one.
template <class N>
struct TablePiece {
  N left;
  N right;
  N coefficients[4];

  template <class Mask>
  COSTATE_HD void take(const Mask& mask, const TablePiece& other) {
    left = where(mask, other.left, left);
    right = where(mask, other.right, right);
    for (int i = 0; i < 4; ++i)
      coefficients[i] = where(mask, other.coefficients[i], coefficients[i]);
  }
};

}  // namespace detail

/// Interpolates between values at ascending knots, and keeps the first and last values beyond them.
class LookupTable {
 public:
  /// Registers copies of two ranges of numbers as the frozen blocks `name`.knots and `name`.values.
  template <class T, class Knots = std::initializer_list<double>,
            class Values = std::initializer_list<double>>
  LookupTable(Parameters<T>& parameters, const std::string& name, const Knots& knots,
              const Values& values, Interpolation interpolation = Interpolation::linear)
      : interpolation_(interpolation) {
    const Vector<T> x = copy_of<T>(knots);
    const Vector<T> y = copy_of<T>(values);
    detail::require(x.size() >= 2 && x.size() == y.size(), "LookupTable: '", name, "' has ",
                    x.size(), " knots and ", y.size(),
                    " values, but it needs at least two knots, and one value for each.");
    const int bad = detail::first_bad_knot(x.data(), static_cast<int>(x.size()));
    if (bad < x.size())
      detail::refuse({"LookupTable: the knots of '", name,
                      "' must be finite and ascend strictly, but knot ", bad, " is ", x[bad], "."});
    knots_ = parameters.add(name + ".knots", x, Role::frozen);
    values_ = parameters.add(name + ".values", y, Role::frozen);
  }

  /// Thaw one of these to train it.
  [[nodiscard]] COSTATE_HD Param knots() const { return knots_; }
  [[nodiscard]] COSTATE_HD Param values() const { return values_; }

  /// The value at x. `p` is the functor's own argument.
  template <class Base, class T, class At, bool Tangent>
  COSTATE_HD auto operator()(const detail::RowParameters<Base, T, At, Tangent>& p,
                             const std::type_identity_t<detail::Number<Base, Tangent>>& x) const {
    using N = detail::Number<Base, Tangent>;
    if (!p.parameters.issued(knots_)) return p(knots_, 0);  // This reports the fault.
    const T* const knots = p.parameters[knots_];
    // A trainer or the caller may have moved them since the constructor looked.
    if (!p.has_checked(knots_) && detail::first_bad_knot(knots, knots_.size) < knots_.size)
      return N(detail::refuse_in_functor(
          "LookupTable: its knots have been changed, and no longer ascend strictly."));

    const auto passed =
        detail::each_lane(detail::KnotsPassed<T>{knots, knots_.size}, detail::plain_value(x));
    const detail::TablePiece<N> piece = pieces<N>(p, passed);
    p.note_checked(knots_);

    // Enclosures learn of the knots from these comparisons.
    static_cast<void>(x < piece.left);
    static_cast<void>(x < piece.right);
    const auto inside = passed > 0 && passed < knots_.size;
    const N s = where(inside, x - piece.left, 0) / where(inside, piece.right - piece.left, 1);
    const N* const c = piece.coefficients;
    return c[0] +
           s * (interpolation_ == Interpolation::cubic ? c[1] + s * (c[2] + s * c[3]) : c[1]);
  }

 private:
  template <class T>
  static Vector<T> copy_of(const auto& range) {
    Vector<T> copy(std::distance(std::begin(range), std::end(range)));
    Index i = 0;
    for (const auto value : range) copy[i++] = static_cast<T>(value);
    return copy;
  }

  /// Each lane's piece. They are read whole and then blended, since a recorded number has one
  /// node for all its lanes.
  template <class N, class V>
  [[nodiscard]] COSTATE_HD detail::TablePiece<N> pieces(const auto& p, const V& passed) const {
    if constexpr (detail::Arithmetic<V>) {
      return piece_after<N>(p, static_cast<int>(passed));
    } else {
      auto all = piece_after<N>(p, static_cast<int>(passed.lanes[0]));
      auto done = passed == passed.lanes[0];
      for (int i = 1; i < V::width; ++i) {
        if (done.lanes[i] != 0) continue;
        const auto same = passed == passed.lanes[i];
        all.take(same, piece_after<N>(p, static_cast<int>(passed.lanes[i])));
        done = done || same;
      }
      return all;
    }
  }

  template <class N>
  [[nodiscard]] COSTATE_HD detail::TablePiece<N> piece_after(const auto& p, int passed) const {
    const int last = knots_.size - 1;
    const int i = detail::larger(passed - 1, 0);
    const int j = detail::smaller(passed, last);
    detail::TablePiece<N> piece{p(knots_, i), p(knots_, j), {p(values_, i), 0, 0, 0}};
    if (interpolation_ == Interpolation::hold || i == j) return piece;

    const N end = p(values_, j);
    detail::CubicPiece<N> cubic(piece.coefficients[0], end);
    piece.coefficients[1] = cubic.rise;
    if (interpolation_ == Interpolation::linear) return piece;

    const N width = piece.right - piece.left;
    if (i > 0) cubic.bend(0, width, piece.left - p(knots_, i - 1), cubic.start - p(values_, i - 1));
    if (j < last) cubic.bend(1, width, p(knots_, j + 1) - piece.right, p(values_, j + 1) - end);
    for (int power = 1; power < 4; ++power) piece.coefficients[power] = cubic.coefficient(power);
    return piece;
  }

  Param knots_;
  Param values_;
  Interpolation interpolation_;
};

}  // namespace costate
