// What the tests of the NCCL backend share.

#ifndef TREECOMM_BACKENDS_NCCL_TEST_UTIL_H_
#define TREECOMM_BACKENDS_NCCL_TEST_UTIL_H_

#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/treecomm.h"
#include "treecomm/sim/test_util.h"

#define EXPECT_OK(...) EXPECT_TRUE(::treecomm::internal::IsOk(__VA_ARGS__))
#define EXPECT_ERROR(status, code, ...) \
  EXPECT_TRUE(::treecomm::internal::Reports(status, code, {__VA_ARGS__}))

namespace treecomm::internal::gpu {

inline constexpr auto kAborted = absl::StatusCode::kAborted;
inline constexpr auto kBadInput = absl::StatusCode::kInvalidArgument;
inline constexpr auto kTooLate = absl::StatusCode::kDeadlineExceeded;

// Calls `function` on a thread for each rank, and expects OK of all.
inline void OnThreads(int ranks,
                      absl::FunctionRef<absl::Status(int)> function) {
  std::vector<std::thread> threads;
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([=] { EXPECT_OK(function(rank)) << "rank " << rank; });
  }
  for (std::thread& thread : threads) thread.join();
}

// On the host. Its three leaves need packing, and two dtypes.
inline Tree Sample(int value) {
  const Tensor matrix =
      Tensor::Of(std::vector<float>(600, static_cast<float>(value)), {20, 30})
          .value();
  return Tree::List({matrix, matrix.Transpose(0, 1).value(),
                     Tensor::Of(std::vector<int64_t>(7, value))});
}

inline absl::Status ExpectSample(Communicator& comm,
                                 const absl::StatusOr<Tree>& tree, int value) {
  TC_RETURN_IF_ERROR(tree.status());
  TC_ASSIGN_OR_RETURN(const Tree actual, ToHost(comm, *tree));
  const Tree expected = Sample(value);
  for (int leaf = 0; leaf < 3; ++leaf) {
    EXPECT_TRUE(actual[leaf].as<Tensor>().value().ToBytes() ==
                expected[leaf].as<Tensor>().value().ToBytes())
        << "leaf " << leaf << " on rank " << comm.rank() << " is not " << value;
  }
  return absl::OkStatus();
}

// Adds up the ranks' numbers, counted from one.
inline absl::Status ExpectWorking(Communicator& comm) {
  return ExpectSample(comm, AllReduce(comm, Sample(comm.rank() + 1)),
                      comm.size() * (comm.size() + 1) / 2);
}

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_TEST_UTIL_H_
