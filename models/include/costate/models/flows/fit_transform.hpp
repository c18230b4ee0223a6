#pragma once

// Chooses a flow's transform, so that the transformed rows are as near to Gaussian as these few
// numbers can bring them. A fifth of the rows is held out to compare candidates, and the winner is
// fitted again to all of them.

#include <costate/models/flows/column_search.hpp>
#include <costate/models/flows/flow.hpp>
#include <costate/sharding/tiles/shuffle.hpp>

#include <array>
#include <optional>
#include <vector>

namespace costate {

struct TransformOptions {
  /// What is known of each feature: its bounds and its step. Empty if nothing is.
  std::vector<ColumnMap> known = {};
  /// Which parts may be chosen.
  bool powers = true;
  bool whitening = true;
  bool tails = true;
};

namespace detail {

/// The parts of a transform that held-out rows decide.
struct TransformChoice {
  std::vector<ColumnMap> columns;
  bool robust = false;
  double shrinkage = 1;
  double score = -largest_finite<double>;  // The mean log density of those rows.
};

class TransformFit {
 public:
  /// Whitening takes the square of the columns in memory, and their cube in time.
  static constexpr int most_whitened = 512;

  TransformFit(int features, const TransformOptions& options)
      : features_(features), options_(options) {}

  /// `rows` are in a random order, and `known` has a map for each column.
  [[nodiscard]] Transform fit(const Matrix<double>& rows,
                              const std::vector<ColumnMap>& known) const {
    // So few rows could not tell the candidates apart.
    if (rows.rows() < 20) return {known};
    const Matrix<double> some = rows.topRows(rows.rows() - rows.rows() / 5);
    const Matrix<double> others = rows.bottomRows(rows.rows() / 5);
    TransformChoice best = choose(some, others, known, PowerStart::logarithms);
    if (options_.powers) {
      // Logarithms also keep samples positive, which is worth a little likelihood.
      TransformChoice plain = choose(some, others, known, PowerStart::none);
      if (plain.score > best.score + 0.25) best = std::move(plain);
    }
    if (!mixes(rows.cols())) return {std::move(best.columns)};
    const MappedRows mapped(best.columns, rows);
    const Moments moments = best.robust ? robust_moments(mapped.y, features_) : Moments(mapped.y);
    Transform result{std::move(best.columns), moments.mean,
                     moments.whitening(features_, best.shrinkage)};
    result.tails = best_tails(radii(mapped.y, moments.mean, result.whitening)).map;
    return result;
  }

 private:
  /// With the mean square of a feature after it.
  struct Tails {
    PowerMap map;
    double variance = 1;
  };

  [[nodiscard]] bool mixes(Index columns) const {
    return columns <= most_whitened && (options_.whitening || options_.tails);
  }

  [[nodiscard]] TransformChoice choose(const Matrix<double>& some, const Matrix<double>& others,
                                       const std::vector<ColumnMap>& known,
                                       PowerStart start) const {
    TransformChoice best{options_.powers
                             ? ColumnSearch(some, known, features_, options_.whitening).run(start)
                             : known};
    const MappedRows fitted(best.columns, some);
    const MappedRows held_out(best.columns, others);
    const double log_slope = held_out.log_slopes.head(features_).sum();
    if (!mixes(some.cols())) {
      best.score = log_slope + separate_score(fitted.y, held_out.y);
      return best;
    }
    for (const bool robust : {false, true}) {
      if (robust && !options_.tails) continue;
      const Moments moments = robust ? robust_moments(fitted.y, features_) : Moments(fitted.y);
      for (const double shrinkage : {1.0, 0.3, 0.1, 1e-2, 1e-3, 1e-4, 1e-6, least_shrinkage}) {
        const Matrix<double> whitening = moments.whitening(features_, shrinkage);
        const Tails tails = best_tails(radii(fitted.y, moments.mean, whitening));
        const double score = log_slope + whitening.diagonal().array().log().sum() +
                             radial_score(tails, radii(held_out.y, moments.mean, whitening));
        if (is_finite(score) && score > best.score) best = {best.columns, robust, shrinkage, score};
        if (!options_.whitening) break;
      }
    }
    return best;
  }

  /// Under a Gaussian for each feature alone, up to a constant.
  [[nodiscard]] double separate_score(const Matrix<double>& fitted,
                                      const Matrix<double>& held_out) const {
    const Standardization units = Standardization::of(fitted);
    double score = 0;
    for (int i = 0; i < features_; ++i) {
      if (units.scale[i] == 0) continue;
      score -= log(units.scale[i]) +
               ((held_out.col(i).array() - units.mean[i]) / units.scale[i]).square().mean() / 2;
    }
    return score;
  }

  /// The mean log density of whitened rows at these distances, up to a constant.
  [[nodiscard]] double radial_score(const Tails& tails, const Vector<double>& distances) const {
    double sum = 0;
    for (const double r : distances) {
      const RowTransform::Radial radial = RowTransform::radial_at(tails.map, features_, r);
      sum += radial.log_det - pow(radial.factor * r, 2) / (2 * tails.variance);
    }
    return sum / static_cast<double>(distances.size()) - features_ * log(tails.variance) / 2;
  }

  /// Even the mildest candidate has a logarithm's tail, so that one far row cannot cost thousands.
  [[nodiscard]] Tails best_tails(const Vector<double>& all) const {
    const Vector<double> distances = all.head(std::min<Index>(all.size(), 4096));
    const auto with_variance = [&](PowerMap map) {
      double squares = 0;
      for (const double r : distances) squares += pow(map_value(map, r).value, 2);
      return Tails{map, squares / static_cast<double>(distances.size() * features_)};
    };
    if (!options_.tails) return with_variance({});
    Tails best = with_variance({3 * sqrt(features_)});
    double best_score = radial_score(best, distances);
    for (const double reach : {1.0, 0.3, 0.1, 0.03}) {
      for (const double power : {0.0, 0.25}) {
        const Tails tails = with_variance({reach * sqrt(features_), power});
        const double score = radial_score(tails, distances);
        if (score > best_score) std::tie(best, best_score) = std::pair(tails, score);
      }
    }
    return best;
  }

  int features_;
  const TransformOptions& options_;
};

/// Gives a bounded column that has no margin half of the least distance that any row keeps.
inline void set_margin(ColumnMap& map, const Vector<double>& values) {
  if (map.margin > 0 || map.step > 0 || (!map.lower && !map.upper)) return;
  for (const double x : values) {
    for (const std::optional<double>& bound : {map.lower, map.upper}) {
      const double half = fabs(x - bound.value_or(x)) / 2;
      if (half > 0 && (map.margin == 0 || half < map.margin)) map.margin = half;
    }
  }
}

}  // namespace detail

/// Sets the flow's transform and its standardization from rows of training data. The result depends
/// on the rows and their order, and on nothing else.
template <class T>
void fit_transform(Flow<T>& flow, const Rows& data, const TransformOptions& options = {}) {
  using namespace detail;
  require(!flow.is_for_images(), "fit_transform: an image flow maps its pixels by their levels.");
  require(data.rows() >= 2 && data.cols() == flow.columns(), "fit_transform: the data is ",
          data.rows(), " x ", data.cols(), ", but it needs two or more rows of ", flow.columns(),
          " columns.");
  require(options.known.empty() || std::ssize(options.known) == flow.features(),
          "fit_transform: `known` describes ", options.known.size(), " columns, but the flow has ",
          flow.features(), " features.");
  const Matrix<double> all = to_host<double>(data);
  std::vector<ColumnMap> known = options.known;
  known.resize(static_cast<std::size_t>(flow.columns()));
  for (Index i = 0; ColumnMap & map : known) set_margin(map, all.col(i++));
  const RowTransform bounds({known}, flow.features(), flow.conditions());
  for (Index row = 0; row < all.rows(); ++row) {
    require(all_finite(&all(row, 0), flow.columns()), "fit_transform: row ", row,
            " holds NaN or infinity.");
    if (bounds.first_outside(&all(row, 0)) >= 0)
      require_within_bounds("fit_transform", bounds, all, {row});
  }

  const Index most = std::max<Index>(2048, (Index{1} << 25) / (all.cols() * all.cols()));
  Matrix<double> rows(std::min({all.rows(), most, Index{32'768}}), all.cols());
  const Shuffle order(all.rows(), Random(0));
  for (Index place = 0; place < rows.rows(); ++place) {
    rows.row(place) = all.row(order[place]);
    bounds.add_noise(&rows(place, 0), Random(0), place);
  }
  Transform transform = TransformFit(flow.features(), options).fit(rows, known);
  const TransformedRows transformed(RowTransform(transform, flow.features(), flow.conditions()),
                                    rows);
  Standardization units = Standardization::of(transformed.values.leftCols(flow.columns()));
  for (Index i = 0; i < flow.columns(); ++i) {
    if (units.scale[i] > 0) continue;
    // These rows may just have missed a rare value.
    units.scale[i] = all.col(i).maxCoeff() - all.col(i).minCoeff();
    if (i >= flow.features() && units.scale[i] == 0) units.scale[i] = 1;
  }
  flow.set_standardization(std::move(units));
  flow.set_transform(std::move(transform));
}

}  // namespace costate
