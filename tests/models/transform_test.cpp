// The transforms of a flow, their choice, the weights of rows, and the gradient by the data.

#include <costate/models/flows/fit_transform.hpp>

#include "runtime/flows.hpp"
#include "runtime/model_files.hpp"
#include "support/helpers.hpp"
#include "support/transforms.hpp"

namespace costate::test {
namespace {

const FlowOptions accurate{.solver = {.rtol = 1e-10, .atol = 1e-10}};

/// A flow that is far from the identity.
Flow<double> bent_flow(int features, int conditions, Transform transform) {
  Flow<double> flow({.features = features, .conditions = conditions, .hidden = {4}, .seed = 2});
  flow.set_transform(std::move(transform));
  const int columns = features + conditions;
  flow.set_standardization({Vector<double>::LinSpaced(columns, 0.1, -0.2),
                            Vector<double>::LinSpaced(columns, 0.6, 0.5)});
  return flow;
}

/// The points and weights of a double-exponential rule over a column's whole range.
std::pair<Vector<double>, Vector<double>> quadrature(const ColumnMap& map, Index count) {
  const double reach = 3;
  const Eigen::ArrayXd t = Eigen::ArrayXd::LinSpaced(count, -reach, reach);
  const Eigen::ArrayXd s = M_PI / 2 * t.sinh();
  const Eigen::ArrayXd ds = M_PI / 2 * t.cosh() * 2 * reach / static_cast<double>(count - 1);
  const double lower = map.lower.value_or(0) - map.step / 2;
  const double upper = map.upper.value_or(0) + map.step / 2;
  if (map.lower && map.upper)
    return {lower + (upper - lower) * (1 + s.tanh()) / 2,
            (upper - lower) / 2 * ds / s.cosh().square()};
  if (map.lower) return {lower + s.exp(), s.exp() * ds};
  if (map.upper) return {upper - s.exp(), s.exp() * ds};
  return {map.centre + s.sinh(), s.cosh() * ds};
}

TEST(Transforms, DensitiesOfOneColumnIntegrateToOne) {
  for (const ColumnMap& map : every_column_map()) {
    for (const PowerMap& tails : {PowerMap{}, PowerMap{1, 0}, PowerMap{0.5, 0.25}}) {
      const auto [x, weights] = quadrature(map, 401);
      const Flow<double> flow = bent_flow(1, 0, {.columns = {map}, .tails = tails});
      EXPECT_NEAR(log_density(Cpu(2), flow, x).array().exp().matrix().dot(weights), 1, 1e-3);
    }
  }
}

TEST(Transforms, ConditionalDensitiesOfTwoColumnsIntegrateToOne) {
  const std::vector<ColumnMap> maps = every_column_map();
  for (std::size_t i = 0; i < maps.size(); i += 2) {
    const auto [a, a_weights] = quadrature(maps[i], 151);
    const auto [b, b_weights] = quadrature(maps[i + 1], 151);
    Matrix<double> grid(a.size() * b.size(), 3);
    for (Index row = 0; row < grid.rows(); ++row)
      grid.row(row) << a[row / b.size()], b[row % b.size()], 2;
    const Flow<double> flow = bent_flow(2, 1, whole_transform(maps[i], maps[i + 1]));
    const Matrix<double> densities =
        log_density(Cpu(2), flow, grid).array().exp().reshaped<Eigen::RowMajor>(a.size(), b.size());
    EXPECT_NEAR(a_weights.dot(densities * b_weights), 1, 1e-3) << i;
  }
}

TEST(Transforms, DecodeUndoesEncodeAndTheGradientIsThatOfTheLogDensity) {
  const std::vector<ColumnMap> maps = every_column_map();
  for (std::size_t i = 0; i < maps.size(); ++i) {
    SCOPED_TRACE(i);
    const Flow<double> flow =
        bent_flow(2, 1, whole_transform(maps[i], maps[(i + 3) % maps.size()]));
    const Matrix<double> x = rows_within_every_map(6);
    Matrix<double> z = x;
    z.leftCols(2) = encode(Cpu(2), flow, x, accurate).z;
    EXPECT_TRUE(decode(Cpu(2), flow, z, accurate).isApprox(x.leftCols(2), 1e-8));

    const DensityGradient found = log_density_gradient(Cpu(2), flow, x, accurate);
    EXPECT_TRUE(found.log_density.isApprox(log_density(Cpu(1), flow, x, accurate), 1e-8));
    for (int column = 0; column < 2; ++column) {
      Matrix<double> step = Matrix<double>::Zero(x.rows(), 3);
      step.col(column).setConstant(1e-4);
      const Vector<double> slope = (log_density(Cpu(1), flow, x + step, accurate) -
                                    log_density(Cpu(1), flow, x - step, accurate)) /
                                   2e-4;
      EXPECT_TRUE(found.gradient.col(column).isApprox(slope, 1e-5));
    }
    EXPECT_NEAR(loss_gradient(Cpu(2), flow, x, accurate).nll, -found.log_density.mean(), 1e-8);
  }
}

TEST(Transforms, BoundsGiveTheUniformAndTheLogNormalDensity) {
  Flow<double> flow({.features = 2}, ResidualNetwork{.width = 4, .blocks = 0});
  flow.set_transform({.columns = {{.lower = 1, .upper = 5, .margin = 1e-6}, {.lower = 0}}});
  const Matrix<double> x{{1, 0.5}, {4.999999, 3}, {2, 1}, {5.01, 1}, {2, 0}};
  const Eigen::ArrayXd logs = x.col(1).head(3).array().log();
  const DensityGradient found = log_density_gradient(Cpu(1), flow, x);
  EXPECT_TRUE(found.log_density.head(3).isApprox(
      (-logs.square() / 2 - logs - std::log(4 * std::sqrt(2 * M_PI))).matrix(), 1e-10));
  EXPECT_TRUE(found.gradient.col(1).head(3).isApprox((-(1 + logs) / logs.exp()).matrix(), 1e-10));
  EXPECT_NEAR(found.gradient(2, 0), 0, 1e-10);
  for (const Index row : {3, 4}) {
    EXPECT_EQ(found.log_density[row], -INFINITY);
    EXPECT_EQ(log_density(Cpu(1), flow, x)[row], -INFINITY);
    EXPECT_TRUE(std::isnan(found.gradient(row, 0)));
  }
  EXPECT_TRUE(throws<UsageError>("row 3 has 5.01 in column 0",
                                 [&] { return loss_gradient(Cpu(1), flow, x).loss; }));
}

TEST(Transforms, SamplesAreRoundedAndTrainingAddsTheNoise) {
  Flow<double> flow({.features = 2}, ResidualNetwork{.width = 4, .blocks = 0});
  flow.set_transform({.columns = {{.lower = 1, .upper = 6, .step = 1}, {.step = 0.1}}});
  const Eigen::ArrayXXd rows = sample(Cpu(2), flow, 6000);
  for (int face = 1; face <= 6; ++face)
    EXPECT_NEAR(static_cast<double>((rows.col(0) == face).count()), 1000, 100);
  EXPECT_TRUE((rows.col(1) == (10 * rows.col(1)).round() / 10).all());

  // Zeros spread over a step of 6 have a variance of 3.
  flow.set_transform({.columns = {{.step = 6}, {}}});
  const Matrix<double> zeros = Matrix<double>::Zero(4000, 2);
  Trainer trainer(Cpu(2), flow, Optimizer<double>({.learning_rate = 0}));
  EXPECT_NEAR(trainer.step(zeros).nll, std::log(2 * M_PI) + 1.5, 0.07);
  trainer.set_data(zeros, 4000);
  EXPECT_NEAR(trainer.step().nll, std::log(2 * M_PI) + 1.5, 0.07);
  EXPECT_NEAR(loss_gradient(Cpu(2), flow, zeros).nll, std::log(2 * M_PI), 1e-12);
  flow.set_transform({});
  EXPECT_TRUE(throws<UsageError>("changed since set_data", [&] { return trainer.step().loss; }));
}

TEST(Transforms, AreSavedCopiedAndChecked) {
  const std::vector<ColumnMap> maps = every_column_map();
  const Matrix<double> x = rows_within_every_map(3);
  const TemporaryDirectory directory;
  for (std::size_t i = 0; i < maps.size(); i += 2) {
    const Flow<double> flow = bent_flow(2, 1, whole_transform(maps[i], maps[i + 1]));
    save_model<double>(directory / "m", {flow.copy()});
    EXPECT_TRUE(same_bits(log_density(Cpu(1), load_model<double>(directory / "m").flow, x),
                          log_density(Cpu(1), flow, x)));
  }
  const auto refuses = [](const char* why, const Transform& transform) {
    return throws<UsageError>(why, [&] { return bent_flow(2, 1, transform).features(); });
  };
  EXPECT_TRUE(refuses("maps 1 columns", {.columns = {{}}}));
  EXPECT_TRUE(refuses("lower must come first", whole_transform({.lower = 1, .upper = 1}, {})));
  EXPECT_TRUE(refuses("is a condition", {.columns = {{}, {}, {.lower = 0}}}));
  Transform upper = whole_transform({}, {});
  upper.whitening(0, 1) = 1;
  EXPECT_TRUE(refuses("lower triangular", upper));
}

// The second column is the square of the first, up to 1%. One row is mistyped.
TEST(FitTransform, FindsLogarithmsAndIsNotMisledByAFarRow) {
  const Eigen::ArrayXXd normal = normal_rows(3000, 2);
  Matrix<double> data(3000, 2);
  data << normal.col(0).exp(), (2 * normal.col(0) + 0.01 * normal.col(1)).exp();
  const Matrix<double> test = data.bottomRows(1000);
  const Eigen::ArrayXXd own = normal.bottomRows(1000);
  const double truth =
      (own.square().rowwise().sum() / 2 + test.array().log().rowwise().sum()).mean() +
      std::log(2 * M_PI * 0.01);
  data(0, 1) *= 1000;
  Flow<float> flow({.features = 2}, ResidualNetwork{.width = 4, .blocks = 0});
  fit_transform(flow, data.topRows(2000));
  EXPECT_NEAR(-log_density(Cpu(2), flow, test).mean(), truth, 0.1);
  EXPECT_GT(sample(Cpu(2), flow, 2000).minCoeff(), 0);
  EXPECT_GT(log_density(Cpu(1), flow, Matrix<double>{{1, 1000}, {-1, 0}}).minCoeff(), -1000);
}

// Given c, x is 1e9 + 3 c with a deviation of 0.1.
TEST(FitTransform, RegressesOnTheConditions) {
  const Matrix<double> normal = normal_rows(2000, 2);
  Matrix<double> data = normal;
  data.col(0) = 1e9 + 3 * normal.col(1).array() + 0.1 * normal.col(0).array();
  Flow<float> flow({.features = 1, .conditions = 1},
                   ResidualNetwork{.conditions = 1, .width = 4, .blocks = 0});
  fit_transform(flow, data, {.tails = false});
  EXPECT_NEAR(-log_density(Cpu(2), flow, data).mean(),
              normal.col(0).squaredNorm() / 4000 + std::log(0.1 * std::sqrt(2 * M_PI)), 0.005);
  EXPECT_TRUE(throws<UsageError>("outside the bounds", [&] {
    fit_transform(flow, data, {.known = {{.upper = 1e9}}});
    return 0;
  }));
}

TEST(RowWeights, DecideHowOftenARowIsDrawn) {
  Flow<double> flow({.features = 1}, ResidualNetwork{.width = 4, .blocks = 0});
  Trainer trainer(Cpu(2), flow, Optimizer<double>({.learning_rate = 0}));
  // Each pass of four rows has three draws of the 1 and one of the 3.
  const Matrix<double> data{{100}, {1}, {3}, {100}};
  trainer.set_data(data, Eigen::Vector4d(0, 0.6, 0.2, 0), 4);
  for (int pass = 0; pass < 3; ++pass)
    EXPECT_NEAR(trainer.step().nll, (3 * 0.5 + 4.5) / 4 + std::log(2 * M_PI) / 2, 1e-12);
  EXPECT_TRUE(throws<UsageError>("row 1 has the weight -1", [&] {
    trainer.set_data(data, Eigen::Vector4d(1, -1, 1, 1), 4);
    return 0;
  }));
}

TEST(Training, TheEndOfTheScheduleCanMove) {
  Flow<double> flow({.features = 1, .hidden = {}});
  Trainer trainer(Cpu(1), flow, Optimizer<double>({.learning_rate = 0.1, .total_steps = 2}));
  trainer.set_data(normal_rows(4, 1), 4);
  trainer.run(2);
  trainer.set_schedule(0, 4);
  EXPECT_NEAR(trainer.optimizer().learning_rate(), 0.05, 1e-15);
  trainer.run(2);
  EXPECT_TRUE(throws<UsageError>("total_steps", [&] { return trainer.step().loss; }));
}

}  // namespace
}  // namespace costate::test
