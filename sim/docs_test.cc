// The programs of docs/simulator.md and docs/debugging.md. Each prints what the
// page shows.

#include <cstdint>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "gtest/gtest.h"
#include "treecomm/core/runtime/trace.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/simulator.h"
#include "treecomm/sim/test_util.h"

namespace treecomm {
namespace {

using Code = absl::StatusCode;
using internal::IsOk;
using internal::Reports;

const absl::Status& Show(const absl::Status& status) {
  std::cout << status << "\n";
  return status;
}

absl::Status Train(Communicator& comm) {
  const Tree gradients = *Tensor::Zeros(DType::kBF16, {1024, 64});
  for (int step = 0; step < 3; ++step) {
    absl::StatusOr<Tree> sum = AllReduce(comm, gradients);
    if (!sum.ok()) return sum.status();
  }
  return absl::OkStatus();
}

TEST(Example, UnevenShards) {
  absl::Status status = Simulate(4, [](Communicator& comm) {
    const int batches = comm.rank() == 3 ? 2 : 3;
    for (int step = 0; step < batches; ++step) {
      absl::StatusOr<Tree> loss = AllReduce(comm, 0.5);
      if (!loss.ok()) return loss.status();
    }
    return absl::OkStatus();
  });
  EXPECT_TRUE(
      Reports(Show(status), Code::kDeadlineExceeded, {"rank 3 has returned"}));
}

TEST(Example, WrongCommunicator) {
  absl::Status status = Simulate(4, [](Communicator& world) {
    auto pair = Split(world, world.rank() / 2);
    if (!pair.ok()) return pair.status();
    Communicator& group = world.rank() == 3 ? world : **pair;  // The bug.
    absl::StatusOr<Tree> sum = AllReduce(group, 1);
    if (!sum.ok()) return sum.status();
    return Barrier(world);
  });
  EXPECT_TRUE(Reports(Show(status), Code::kDeadlineExceeded,
                      {"deadlock", "latest calls of rank 2"}));
}

TEST(Example, Sweep) {
  absl::Status status = SimulateSeeds(4, 100, Train, {.fault_rate = 0.01});
  EXPECT_TRUE(Reports(Show(status), Code::kAborted, {"TREECOMM_SEED="}));
}

TEST(Example, SlowRank) {
  const Fault late = {.kind = Fault::Kind::kDelay,
                      .rank = 2,
                      .at = 3,
                      .delay = absl::Minutes(11)};
  absl::Status status = Simulate(4, Train, {.seed = 1, .faults = {late}});
  EXPECT_TRUE(Reports(Show(status), Code::kDeadlineExceeded, {"after 10m"}));
}

TEST(Example, Trace) {
  const std::string path = testing::TempDir() + "trace.json";
  auto trace = std::make_shared<Trace>();
  SimReport report;
  absl::Status status = Simulate(
      16, Train,
      {.communicator = {.trace = trace}, .seed = 1, .report = &report});
  status.Update(trace->Write(path));
  std::cout << "modelled: " << report.modelled_time << "\n";
  EXPECT_TRUE(IsOk(status));
  EXPECT_GT(report.modelled_time, absl::ZeroDuration());
}

TEST(Example, Watchdog) {
  absl::Notification done;
  const auto fn = [&](Communicator& comm) {
    if (comm.rank() == 1) {  // Stuck elsewhere.
      done.WaitForNotification();
      return absl::OkStatus();
    }
    const absl::Duration patience = absl::Milliseconds(50);
    std::thread watchdog([&] {
      if (done.WaitForNotificationWithTimeout(patience)) return;
      std::cout << comm.History() << "\n";
      comm.Abort("the watchdog fired");
    });
    absl::Status status = Train(comm);
    done.Notify();
    watchdog.join();
    return status;
  };
  EXPECT_TRUE(Reports(Show(Simulate(2, fn)), Code::kAborted, {"watchdog"}));
}

}  // namespace
}  // namespace treecomm
