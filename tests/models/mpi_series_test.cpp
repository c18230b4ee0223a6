// Runs as three processes.

#include <costate/sharding/mpi.hpp>

#include "support/series_cases.hpp"

namespace costate::test {
namespace {

TEST(SeriesOnRanks, TrainToTheBitsOfOneProcess) {
  EXPECT_TRUE(same_bits(fit_decays<double>(Cpu(1, mpi_processes())), fit_decays<double>(Cpu(1))));
}

// The second rank's series is shorter than the targets are wide, and the third rank has none.
TEST(SeriesOnRanks, ShareOnePaddedMatrixOfTargets) {
  const Processes world = mpi_processes();
  Decays<double> data(2);
  Parameters<double> p;
  const ScaledDecay f{p.add("k", 0.5)};
  const auto gradient = [&](const Cpu& devices) {
    const Options options{.tile_rows = 1};
    const RowShare share = local_rows(devices, f, p, 2, options);
    const auto own = [&](const auto& rows) { return rows.middleRows(share.first, share.count); };
    const auto first = data.times.begin() + share.first;
    return loss_gradient(devices, f, p, {own(data.y0), own(data.context)},
                         std::vector(first, first + share.count), MeanSquaredError{},
                         {own(data.targets), own(data.mask)}, options)
        .flat();
  };
  EXPECT_TRUE(same_bits(gradient(Cpu(1, world)), gradient(Cpu(1))));
  data.mask(1, 0) = 2;
  EXPECT_TRUE(throws<UsageError>("rank 1: loss_gradient: the mask is 2",
                                 [&] { return gradient(Cpu(1, world)); }));
}

}  // namespace
}  // namespace costate::test
