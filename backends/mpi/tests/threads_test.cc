// Runs in three processes, with an MPI that treecomm starts, and so under
// MPI_THREAD_MULTIPLE.

#include <mpi.h>

#include <cstddef>
#include <memory>
#include <numeric>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "treecomm/backends/mpi/transport.h"

namespace treecomm::internal::mpi {
namespace {

using Data = std::vector<std::byte>;

constexpr absl::Duration kLong = absl::Minutes(1);

CallInfo Call() { return {.deadline = Deadline::After(kLong)}; }

std::unique_ptr<Transport> Duplicate(Transport& transport) {
  std::vector<int> members(transport.size());
  std::iota(members.begin(), members.end(), 0);
  return transport.Split(Call(), members).value();
}

absl::Status Broadcast(Transport& transport, int root, Data& data) {
  const bool is_root = transport.rank() == root;
  return transport.Enqueue(Call(), {{.kind = Transfer::Kind::kBroadcast,
                                     .peer = root,
                                     .bytes = std::ssize(data),
                                     .src = is_root ? data.data() : nullptr,
                                     .dst = is_root ? nullptr : data.data()}});
}

// Either thread may be the one that reads a close message meant for the other.
void MoveSplitAndAbort(Transport& transport, int salt) {
  for (int i = 0; i < 50; ++i) {
    const int root = i % transport.size();
    const Data sent(i % 2 == 0 ? 100 : 100'000, std::byte(2 * i + salt + 1));
    Data data = transport.rank() == root ? sent : Data(sent.size());
    ASSERT_TRUE(Broadcast(transport, root, data).ok());
    EXPECT_TRUE(data == sent);

    const std::unique_ptr<Transport> child = Duplicate(transport);
    if (transport.rank() == root) child->Abort(absl::AbortedError("enough"));
    EXPECT_TRUE(absl::IsAborted(Broadcast(*child, root, data)));
  }
}

TEST(MpiThreads, TwoThreadsUseATransportAndItsDuplicate) {
  const std::unique_ptr<Transport> first =
      CreateTransport(MPI_COMM_WORLD, kLong, {}).value();
  const std::unique_ptr<Transport> second = Duplicate(*first);
  const std::unique_ptr<Worker> worker = second->CreateWorker();
  ASSERT_NE(worker, nullptr);
  const auto task = worker->Start([&] { MoveSplitAndAbort(*second, 1); });
  ASSERT_TRUE(task.ok());
  MoveSplitAndAbort(*first, 0);
  EXPECT_TRUE(worker->Await(*task).ok());
}

}  // namespace
}  // namespace treecomm::internal::mpi
