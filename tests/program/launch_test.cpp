// The program under mpirun, on CPUs.

#include "support/program.hpp"

namespace costate::test {
namespace {

class Launched : public Program {
 protected:
  [[nodiscard]] std::string on(int tasks) const {
    return detail::message(COSTATE_MPIRUN " -n ", tasks, ' ', program);
  }
};

TEST_F(Launched, ThreeTasksWriteTheBytesOfOne) {
  const std::string command = train + "--iters 30 --trace hutchinson --batch-norm --devices cpu:1 ";
  succeed(command + "--out alone");
  const Result shared = shell(on(3) + command + "--out shared");
  EXPECT_TRUE(contains(shared.err, "on 3 threads in 3 processes"));
  EXPECT_EQ(std::ranges::count(shared.out, '\n'), 1);
  EXPECT_TRUE(file("shared") == trained("alone"));
  for (const char* use : {"score alone data.csv", "sample alone -n 40"})
    EXPECT_EQ(shell(on(3) + use).out, succeed(use));
  EXPECT_TRUE(contains(shell(on(3) + "check alone data.csv --rows 20").out, "the same bits"));
}

TEST_F(Launched, TasksShareOneLockAndOneCheckpoint) {
  const std::string command = train + "--devices cpu:1 --out m ";
  succeed(command + "--iters 2");
  const Result result = shell(on(2) + command + "--iters 4 --resume --checkpoint-every 0");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(contains(result.err, "Checkpoints go to m.checkpoint"));
  EXPECT_EQ(shell("ls -A | grep -e checkpoint -e lock").out, "");
}

TEST_F(Launched, AKilledTaskEndsTheRest) {
  // Each task notes its process, and the last is killed once the first has begun to train.
  write_file(directory_ / "task", "echo $$ >pid$OMPI_COMM_WORLD_RANK; exec " + program + train +
                                      "--iters 100000000 --out m --devices cpu:1");
  const Result result =
      shell("mkfifo log; timeout 60 " COSTATE_MPIRUN
            " -n 3 sh task 2>log & "
            "{ read line; kill -KILL $(cat pid2); cat; } <log; wait $!; echo status $?; "
            "sleep 1; ps -o stat= -p $(cat pid0),$(cat pid1) | grep -v Z | sed 's/^/alive/'");
  EXPECT_TRUE(contains(result.out, "status 137"));
  EXPECT_FALSE(contains(result.out, "alive"));
}

TEST_F(Launched, AnErrorOnEveryTaskIsPrintedOnce) {
  const Result result = shell(on(3) + train + "--out absent/m");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(contains(result.err, "absent/m: cannot write"));
  EXPECT_EQ(result.err.find("cannot write"), result.err.rfind("cannot write"));
}

TEST_F(Launched, AnErrorOnOneTaskEndsAll) {
  const Result result = shell(on(1) + train + "--out m : -n 1 " + program + "train absent --out m");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(contains(result.err, "rank 1: absent"));
}

}  // namespace
}  // namespace costate::test
