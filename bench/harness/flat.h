// A backend's own collectives on flat buffers, with no part for treecomm's
// operations. The baselines are made of these.

#ifndef TREECOMM_BENCH_HARNESS_FLAT_H_
#define TREECOMM_BENCH_HARNESS_FLAT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/treecomm.h"

namespace treecomm::bench {

// What is timed. On a GPU it only enqueues.
using Action = std::function<absl::Status()>;

// Each method works out its arguments once, and returns the bare call. Buffers
// are on the communicator's device. Sizes are in bytes, and the parts of a
// buffer lie end to end in rank order.
class Flat {
 public:
  using Sizes = absl::Span<const int64_t>;

  virtual ~Flat() = default;

  virtual bool CanSum(DType dtype) const = 0;

  // From rank 0.
  virtual Action Broadcast(std::byte* data, int64_t bytes) = 0;
  // In place.
  virtual Action AllGather(std::byte* data, Sizes parts) = 0;
  // Leaves out this rank's own part, though both buffers have room for it.
  virtual Action AllToAll(const std::byte* src, Sizes sent, std::byte* dst,
                          Sizes received) = 0;
  virtual Action AllReduce(DType dtype, const std::byte* src, std::byte* dst,
                           int64_t bytes) = 0;
  virtual Action ReduceScatter(DType dtype, const std::byte* src, Sizes parts,
                               std::byte* dst) = 0;
};

// Makes the bare call of a batch, which is not empty.
using BindBatch = std::function<Action(std::vector<Transfer>)>;

// Each collective as one batch of the transfers that the communicator's
// transport has. They go to that transport, unless there is a `bind`.
std::unique_ptr<Flat> CreateTransportFlat(Communicator& comm,
                                          BindBatch bind = nullptr);

// On a blocking NCCL communicator of its own, as a program without treecomm has
// one. All ranks of `comm`, whose backend is NCCL, call this.
absl::StatusOr<std::unique_ptr<Flat>> CreateNcclFlat(Communicator& comm);

}  // namespace treecomm::bench

#endif  // TREECOMM_BENCH_HARNESS_FLAT_H_
