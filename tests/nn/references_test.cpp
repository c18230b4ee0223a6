#include "runtime/flows.hpp"
#include "support/network_cases.hpp"

namespace costate::test {
namespace {

class UnderEachAdjoint : public testing::TestWithParam<Adjoint> {
 protected:
  static void expect_on_any_threads(const char* name) {
    const std::vector<double> one = expect_network_case(Cpu(1), name, GetParam());
    for (const int threads : {2, 3})
      EXPECT_EQ(expect_network_case(Cpu(threads), name, GetParam()), one);
  }
};

TEST_P(UnderEachAdjoint, AResidualNetworkAgreesWithTorchdiffeq) {
  expect_on_any_threads("residual");
}
TEST_P(UnderEachAdjoint, AConvolutionalBlockAgreesWithTorchdiffeq) {
  expect_on_any_threads("convolutional");
}
TEST_P(UnderEachAdjoint, AGruOnRaggedSeriesAgreesWithTorchdiffeq) {
  expect_on_any_threads("ragged");
}
TEST_P(UnderEachAdjoint, AFlowOverANetworkAgreesWithTorchdiffeq) { expect_on_any_threads("flow"); }

TEST_P(UnderEachAdjoint, AConditionedNetworkAgreesWithTorchdiffeqToSecondOrder) {
  NetworkCase own("conditioned", GetParam());
  Parameters<double> p;
  const auto network = conditioned_dynamics(p);
  own.load(p);
  const InitialValues<double> rows(own.rows("x"), own.rows("context"));
  const Matrix<double> lists = own.rows("times");
  std::vector<std::vector<double>> times;
  for (const auto row : lists.rowwise()) times.emplace_back(row.begin(), row.end());
  const Matrix<double> targets = own.rows("targets");
  const auto loss = [&](Index row, int j, auto y) {
    auto sum = 0 * y[0];
    for (int i = 0; i < 3; ++i)
      sum += (y[i] - targets(row, 3 * j + i)) * (y[i] - targets(row, 3 * j + i));
    return sum;
  };
  const Cpu cpu(2);

  const LossGradient<double> gradient =
      loss_gradient(cpu, network, p, rows, times, loss, own.options);
  own.expect("loss", gradient.loss);
  own.expect("grad.x", gradient.y0);
  own.expect("grad.context", gradient.context);
  own.expect("grad.times", gradient.row_times);
  own.expect_blocks("grad.", gradient);

  Perturbation direction(p);
  direction.y0 = own.rows("along.x");
  direction.context = own.rows("along.context");
  for (const ParameterBlock& block : p.blocks())
    direction[block.handle] = own.values("along." + block.name);
  const Tangents<double> tangents = jvp(cpu, network, p, rows, times, direction, own.options);
  own.expect("y", side_by_side(tangents.states, 4));
  own.expect("jvp", side_by_side(tangents.derivatives, 4));
  const Gradient<double> product = hvp(cpu, network, p, rows, times, loss, direction, own.options);
  own.expect("hvp.x", product.y0);
  own.expect("hvp.context", product.context);
  own.expect_blocks("hvp.", product);
}

INSTANTIATE_TEST_SUITE_P(Networks, UnderEachAdjoint, testing::ValuesIn(strategies));

TEST(RaggedLstm, AgreesWithPyTorch) {
  NetworkCase own("ragged_lstm", Adjoint::automatic);
  Parameters<double> p;
  const Network model{{6, 2},
                      Lstm(p, "lstm",
                           {.inputs = 2,
                            .hidden = 3,
                            .bidirectional = true,
                            .last_only = true,
                            .length_column = 0,
                            .state_column = 1})};
  own.load(p);
  const ForwardPass pass =
      forward_pass(Cpu(2), model, p, {own.rows("x"), own.rows("context")}, own.options);
  own.expect("y", pass.output());
  const ModelGradient gradient = pass.backward(2 * pass.output() / pass.output().size());
  own.expect("grad.x", gradient.input);
  own.expect("grad.context", gradient.context);
  own.expect_blocks("grad.", gradient);
}

}  // namespace
}  // namespace costate::test
