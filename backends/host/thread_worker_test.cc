#include "treecomm/backends/host/thread_worker.h"

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"

namespace treecomm {
namespace {

TEST(ThreadWorkerTest, RunsAndDestroysTasksInOrderWhileTheCallerGoesOn) {
  const std::unique_ptr<Worker> worker = CreateThreadWorker();
  absl::Notification go;
  std::vector<int> order;
  const auto held = std::make_shared<int>();
  const uint64_t first =
      worker->Start([&] { go.WaitForNotification(); }).value();
  uint64_t last = first;
  for (int i = 0; i < 3; ++i) {
    last = worker->Start([&, i, held] { order.push_back(i); }).value();
  }
  EXPECT_FALSE(worker->HasFinished(first));
  go.Notify();
  EXPECT_TRUE(worker->Await(last).ok());
  EXPECT_TRUE(worker->HasFinished(first));
  EXPECT_EQ(order, std::vector({0, 1, 2}));
  EXPECT_EQ(held.use_count(), 1);
}

TEST(ThreadWorkerTest, ATaskMayDestroyItsWorker) {
  std::shared_ptr<Worker> worker = CreateThreadWorker();
  absl::Notification dropped;
  absl::Notification destroyed;
  ASSERT_TRUE(worker
                  ->Start([&, last = worker]() mutable {
                    dropped.WaitForNotification();
                    last.reset();
                    destroyed.Notify();
                  })
                  .ok());
  worker.reset();
  dropped.Notify();
  EXPECT_TRUE(destroyed.WaitForNotificationWithTimeout(absl::Minutes(1)));
}

}  // namespace
}  // namespace treecomm
