#pragma once

// A tableau in the form that steps use: in the solve's precision, and without its zeros. The host
// makes it once for a call, and every device gets a copy.

#include <costate/errors.hpp>
#include <costate/math.hpp>
#include <costate/solvers/methods/order_conditions.hpp>
#include <costate/tile/tile.hpp>

#include <algorithm>
#include <cstdint>

namespace costate::detail {

/// A weighted sum of the stages of a step.
template <class T>
struct Combination {
  using Place =
      std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;  // Leaves no padding.
  struct Term {
    T weight;
    Place stage;
  };
  Term terms[Tableau::max_stages] = {};
  std::int64_t count = 0;

  void add(int stage, double factor) {
    if (factor != 0) terms[count++] = {static_cast<T>(factor), stage};
  }

  /// `stacked` holds `size` features for each stage.
  template <class V>
  COSTATE_HD V operator()(TileIndex<V> at, Tile<T> stacked, int size) const {
    V sum(0);
    const T* const first = &stacked(at.feature, at.row);
    const auto spacing = static_cast<Place>(size) * stacked.stride;
    COSTATE_ROLLED
    for (const Term* term = terms; term != terms + count; ++term) {
      const T* const value = first + std::ptrdiff_t{term->stage} * spacing;
      sum = multiply_add(V(term->weight), *reinterpret_cast<const V*>(value), sum);
    }
    return sum;
  }
};

template <class T>
struct Scheme {
  static constexpr int few_stages = 7;
  /// The same weights with their zeros, for steps that unroll a method of few stages.
  struct FirstStages {
    T couplings[few_stages][few_stages] = {};
    T estimate[few_stages] = {};
  };

  /// The slopes in a stage's state, and the later states that a stage's slope is in.
  Combination<T> earlier[Tableau::max_stages];
  Combination<T> later[Tableau::max_stages];
  Combination<T> estimates[2];
  Combination<T> dense_sums[4];
  double node[Tableau::max_stages] = {};
  double b[Tableau::max_stages] = {};
  double dense[4][Tableau::max_stages] = {};
  FirstStages first_stages;
  /// Again for few stages: a(i + 1 + j, i) and a(i, i - 1 - j) at [i][j], with zeros beyond them.
  T ahead[few_stages][few_stages - 1] = {};
  T behind[few_stages][few_stages - 1] = {};

  explicit Scheme(const Tableau& tableau) {
    for (int i = 0; i < stage_count(tableau); ++i) {
      const double* const row = couplings(tableau, i);
      for (int j = 0; j < i; ++j) {
        earlier[i].add(j, row[j]);
        later[j].add(i, row[j]);
        if (i >= few_stages) continue;
        first_stages.couplings[i][j] = ahead[j][i - 1 - j] = behind[i][i - 1 - j] =
            static_cast<T>(row[j]);
      }
      if (i < few_stages) first_stages.estimate[i] = static_cast<T>(tableau.error[i]);
      estimates[0].add(i, tableau.error[i]);
      estimates[1].add(i, tableau.coarse_error[i]);
      node[i] = i == end_stage(tableau) ? 1 : tableau.c[i];
      b[i] = tableau.b[i];
      for (int m = 0; m < 4; ++m) {
        dense[m][i] = tableau.dense[m][i];
        dense_sums[m].add(i, tableau.dense[m][i]);
      }
    }
  }
};

/// What a driver knows of a method. Only a team's operations may look into `scheme`.
template <class T>
struct Method {
  const Scheme<T>* scheme;
  int order;
  int stages;
  int last;      // The end of the step. Later stages serve dense output.
  int near_end;  // The stage that lies nearest to the end, to see if stability holds the steps.
  int estimates;
  bool ends_twice;        // The stage before `last` is at the end too.
  unsigned weighted = 0;  // A bit for each stage whose b is not zero.

  Method(const Tableau& tableau, const Scheme<T>* on_device)
      : scheme(on_device),
        order(tableau.order),
        stages(stage_count(tableau)),
        last(end_stage(tableau)),
        near_end(tableau.stiff != nullptr
                     ? last
                     : static_cast<int>(std::max_element(tableau.c, tableau.c + last) - tableau.c)),
        estimates(tableau.coarse_order > 0 ? 2 : 1),
        ends_twice(tableau.c[last - 1] == 1) {
    for (int i = 0; i <= last; ++i) weighted |= tableau.b[i] != 0 ? 1U << i : 0;
  }

  [[nodiscard]] COSTATE_HD bool has_few_stages() const {
    return stages <= Scheme<T>::few_stages && stages == last + 1;
  }

  /// The h |lambda| that nears the edge of the stability region, which grows from 2 at order 2 to
  /// 6 at order 8 (Hairer and Wanner, "Solving ODEs II", IV.2).
  [[nodiscard]] COSTATE_HD double near_instability() const { return 0.3 * (order + 2); }
};

/// The error estimate of a step goes as h to this power.
inline int error_power(const Tableau& tableau) {
  const int gain = tableau.coarse_order > 0 ? tableau.embedded_order - tableau.coarse_order : 0;
  return tableau.embedded_order + gain + 1;
}

/// Returns `tableau` if it can be used. The conditions beyond order 5 are too many for every call.
inline const Tableau& checked(const Tableau& tableau, const char* operation) {
  require(tableau.stiff == nullptr, operation, ": ", tableau.name,
          " solves functors, networks and Systems, through solve and the calls like it. Choose an "
          "explicit method here, such as dopri5.");
  require(is_well_formed(tableau), operation, ": the tableau '", tableau.name,
          "' is not that of an explicit method with at most ", Tableau::max_stages,
          " stages, whose weights sum to 1 and whose rows sum to nodes in [0, 1].");
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): it is used in the same expression
  if (has_stated_orders<5>(tableau)) return tableau;
  throw UsageError(message(operation, ": the tableau '", tableau.name, "' claims order ",
                           tableau.order, " and embedded order ", tableau.embedded_order,
                           ", but its coefficients have order ", order_of(tableau, tableau.b),
                           " and embedded order ", embedded_order_of(tableau, tableau.error),
                           ". Check them, and give them to 15 digits."));
}

}  // namespace costate::detail
