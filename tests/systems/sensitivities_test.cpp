// Tangents through events, and the Jacobian.

#include "systems/toy.hpp"

namespace costate::test {
namespace {

class ThroughEvents : public OnToySystem {
 protected:
  static inline const Options tight{.rtol = 1e-11, .atol = 1e-11};

  /// Compares jvp and hvp with central differences of the states and of the gradient.
  void check_tangents(const auto& system, const InitialValues<double>& initial,
                      const Times& times) {
    Perturbation direction(parameters_);
    direction.flat() << 0.7, -0.3, 0.4, parameters_.block(onset_).role == Role::trained ? 0.5 : 0;
    direction.y0 = normal_rows(initial.y0.rows(), static_cast<int>(initial.y0.cols()), 2);
    direction.context = normal_rows(initial.y0.rows(), 1, 3);

    const double h = 1e-5;
    const auto moved = [&](double step) {
      for (const Param block : {values_, onset_})
        parameters_.edit(block) += step * direction[block];
      const InitialValues<double> from(initial.y0 + step * direction.y0,
                                       initial.context + step * direction.context);
      std::pair both(
          solve(cpu_, system, parameters_, from, times, tight).all_y(),
          loss_gradient(cpu_, system, parameters_, from, times, WeighedSquares{}, tight));
      for (const Param block : {values_, onset_})
        parameters_.edit(block) -= step * direction[block];
      return both;
    };
    const auto above = moved(h);
    const auto below = moved(-h);
    const auto expect_slope = [&](const Matrix<double>& got, const Matrix<double>& high,
                                  const Matrix<double>& low) {
      const Matrix<double> slope = (high - low) / (2 * h);
      EXPECT_LE((got - slope).norm(), 3e-4 * slope.norm()) << got << "\nagainst\n" << slope;
    };

    expect_slope(jvp(cpu_, system, parameters_, initial, times, direction).derivatives.all_y(),
                 above.first, below.first);
    for (const Adjoint adjoint : strategies) {
      const Gradient<double> product = hvp(
          cpu_, system, parameters_, initial, times, WeighedSquares{}, direction,
          adjoint == Adjoint::checkpointed ? Options() : Options{.rtol = 1e-9, .adjoint = adjoint});
      const Gradient<double>& high = above.second;
      const Gradient<double>& low = below.second;
      expect_slope(product.flat(), high.flat(), low.flat());
      expect_slope(product.y0, high.y0, low.y0);
      expect_slope(product.context, high.context, low.context);
      expect_slope(product.times, high.times, low.times);
      expect_slope(product.change_times, high.change_times, low.change_times);
      expect_slope(product.change_inputs, high.change_inputs, low.change_inputs);
      for (std::size_t k = 0; k < product.signal.size(); ++k)
        expect_slope(product.signal[k], high.signal[k], low.signal[k]);
    }
  }
};

// A ball that is dropped from h lands at s = sqrt(2 h / g), and is then at
// x = e g s (t - s) - g (t - s)^2 / 2.
TEST_F(ThroughEvents, TheJacobianOfABounceMatchesItsClosedForm) {
  ToySystem toy = pose(Kind::falls, 10, 0, 0.5);
  toy.bounce.is_level = true;
  const InitialValues<double> initial(Matrix<double>{{5, 0}, {20, 0}}, Matrix<double>::Ones(2, 1));
  const auto found = sensitivities(cpu_, toy.system(), parameters_, initial, {{0, 1.5}, {0, 1, 3}},
                                   {.parameters = {values_}, .y0 = true});
  ASSERT_EQ(found.parameters.size(), 3);
  ASSERT_EQ(found.y0.size(), 2);
  EXPECT_TRUE(found.context.empty());
  for (const int r : {0, 1}) {
    const double s = r + 1;
    const double flight = s / 2;
    const double by_s = 5 * (flight - s) + 10 * flight;
    const double x = 5 * s * flight - 5 * flight * flight;
    EXPECT_TRUE(matches(found.states.final_y()(r, 0), x));
    EXPECT_TRUE(matches(found.parameters[0].final_y()(r, 0), x / 10 - by_s * s / 20));
    EXPECT_TRUE(matches(found.parameters[2].final_y()(r, 0), 10 * s * flight));
    EXPECT_TRUE(matches(found.y0[0].final_y()(r, 0), by_s / (10 * s)));
  }
  EXPECT_TRUE(matches(found.y0[1].y(1)(1, 0), 1));
  EXPECT_TRUE(std::isnan(found.y0[1].y(2)(0, 0)));
}

TEST_F(ThroughEvents, BouncesDosesAndASignalHaveSecondDerivatives) {
  ToySystem toy = pose(Kind::swings, 9, 0.1, 0.8);
  toy.bounce.is_level = toy.scales_start = true;
  toy.bounce.wobble = 0.02;
  toy.dose_times = {{0.3, 1.3}, {0.2}};
  toy.inputs = 2;
  toy.doses = 0.1 * normal_rows(2, 4).array() + 0.9;
  const Signal signal{
      {0, 0.5, 2},
      {0.3 * normal_rows(2, 1, 4), 0.3 * normal_rows(2, 1, 5), 0.3 * normal_rows(2, 1, 6)}};
  check_tangents(toy.system().driven_by(signal),
                 {Matrix<double>{{1, 0}, {2, 1}}, Matrix<double>{{0.3}, {0.1}}}, {0, 0.4, 1.5});
}

TEST_F(ThroughEvents, AStopHasSecondDerivatives) {
  ToySystem toy = pose(Kind::swings, 9, 0.5);
  toy.stop.is_level = true;
  toy.stop.wobble = 0.05;
  check_tangents(toy.system(), row({2, 0}, 0.3), {0, 0.2, 3});
}

TEST_F(ThroughEvents, ASwitchHasSecondDerivatives) {
  ToySystem toy = pose(Kind::switches, 1, 2);
  toy.bounce.is_level = true;
  check_tangents(toy.system(), row({1}, 0.5), {0, 0.2, 3});
}

TEST_F(ThroughEvents, TheTimeOfAJumpCanBePerturbed) {
  parameters_.thaw(onset_);
  const auto system = pose(Kind::jumps, 1).system().jump_at(onset_);
  check_tangents(system, row({1}, 0.3), {0, 0.2, 1});
  const auto found = sensitivities(cpu_, system, parameters_, row({1}, 0.3), {0, 1},
                                   {.parameters = {onset_}, .context = true});
  EXPECT_TRUE(matches(found.parameters[0].final_y().value(), std::exp(0.5) - 0.3));
  EXPECT_TRUE(matches(found.context[0].final_y().value(), 0.5));
}

TEST_F(ThroughEvents, SensitivitiesNameTheRowOrTheInputAtFault) {
  const auto system = pose(Kind::decays, 1).system();
  const InitialValues<double> initial(Matrix<double>{{1}, {NAN}}, Matrix<double>::Ones(2, 1));
  const auto run = [&](const SensitivityInputs& chosen, bool keeps = false) {
    return sensitivities(cpu_, system, parameters_, initial, {0, 1}, chosen,
                         {.keep_good_rows = keeps});
  };
  EXPECT_TRUE(throws<SolveError>("row 1 failed", [&] { return run({{values_}}); }));
  EXPECT_TRUE(throws<UsageError>("nothing was chosen", [&] { return run({}); }));
  EXPECT_TRUE(throws<UsageError>("'onset' is frozen", [&] { return run({{onset_}}); }));
  const auto kept = run({{values_}}, true);
  EXPECT_TRUE(matches(kept.parameters[0].final_y()(0, 0), -std::exp(-1)));
  EXPECT_TRUE(std::isnan(kept.parameters[0].final_y()(1, 0)));
  EXPECT_NE(kept.reports[1].status, Status::ok);
  parameters_.thaw(onset_);
  EXPECT_TRUE(
      throws<UsageError>("never read parameter 'onset'", [&] { return run({{onset_}}, true); }));
}

}  // namespace
}  // namespace costate::test
