// Moves flat buffers between the ranks of one communicator. With Device, this
// is all that a backend implements; neither knows what a tree is.
//
// There are two planes. Control is blocking and in host memory. Data is in the
// memory of the communicator's Device, and ordered on that device's stream with
// its copies and reductions. A host transport serves both in the same way.
//
// One thread calls a transport at a time; only Abort may come from another.
// After any error the core calls Abort, and then nothing but Abandon and the
// destructor. Errors are DeadlineExceeded when `call.deadline` passes and
// Aborted otherwise. They should name the ranks waited for; the core adds the
// name of the call.

#ifndef TREECOMM_CORE_BACKEND_TRANSPORT_H_
#define TREECOMM_CORE_BACKEND_TRANSPORT_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/backend/call_info.h"
#include "treecomm/core/backend/worker.h"
#include "treecomm/core/tensor/dtype.h"

namespace treecomm {

// The bytes of a message that lie in several places in host memory. A transport
// that copies them into a buffer of its own anyway spares the core its staging.
//
// A range starts at a multiple of 16, and ends at one or at the message's end.
// Only the thread that runs the batch calls these.
class ScatteredBytes {
 public:
  virtual void Read(int64_t offset, int64_t bytes, std::byte* to) const = 0;
  // `from` is aligned to 16 bytes.
  virtual void Write(int64_t offset, int64_t bytes,
                     const std::byte* from) const = 0;

 protected:
  ~ScatteredBytes() = default;
};

// One message or flat collective of a batch.
struct Transfer {
  enum class Kind : uint8_t {
    // From `src` to rank `peer`, which is never this rank. The sends of one
    // rank to another meet its receives in order, and their sizes are equal.
    kSend,
    // From rank `peer` into `dst`.
    kRecv,
    // From `src` on rank `peer` into `dst` on all others. The root's `dst` and
    // the others' `src` are null.
    kBroadcast,
    // From `src` on every rank r into `dst + r * bytes` on all, itself too.
    // `src` may be exactly this rank's part of `dst`.
    kAllGather,
    // The sum of every rank's `src`, as `dtype`, into `dst`, with the same bits
    // on all ranks. `src` may equal `dst`. Both are aligned to an element.
    kAllReduce,
    // The same sum on rank `peer` alone. The others' `dst` is null.
    kReduce,
    // The sum of every rank's `src + r * bytes` into `dst` on each rank r.
    kReduceScatter,
  };

  Kind kind = Kind::kSend;
  DType dtype = DType::kU8;
  int peer = 0;
  int64_t bytes = 0;  // Never zero, and may pass 2^31.
  const std::byte* src = nullptr;
  std::byte* dst = nullptr;
  // If set, it stands for the `src` or `dst` of a kSend, kRecv or kBroadcast.
  const ScatteredBytes* scattered = nullptr;
  // Whether a kAllReduce or kReduce of floats divides its sum by the number of
  // ranks, with the rounding of a Device's mean.
  bool averages = false;

  // For `auto [kind, dtype, peer, bytes, src, dst] = transfer`. The members
  // after those are only for transports whose traits ask for them.
  template <size_t I>
  auto& get() & {
    return std::get<I>(std::tie(kind, dtype, peer, bytes, src, dst));
  }
  template <size_t I>
  const auto& get() const& {
    return std::get<I>(std::tie(kind, dtype, peer, bytes, src, dst));
  }
  template <size_t I>
  auto&& get() && {
    return std::move(get<I>());
  }
};

// What the planner needs to know. Equal on all ranks, and never changing.
struct TransportTraits {
  std::string_view name = {};  // Of static lifetime.
  // A piece of this size is a message of its own. Smaller ones are packed.
  int64_t direct_bytes = int64_t{64} << 10;
  // Bit d is set if the transport can sum the DType of number d.
  uint32_t summable_dtypes = 0;
  // Whether one kAllGather beats a kBroadcast from each rank. If not, the
  // transport is given none.
  bool has_all_gather = false;
  // Whether unchecked and prepared calls should be checked all the same, in a
  // round that the counters leave out.
  bool audits = false;
  // Whether Enqueue takes transfers with `scattered`, and with `averages`.
  bool takes_scattered = false;
  bool can_average = false;
  // Whether Enqueue takes kReduceScatter.
  bool has_reduce_scatter = false;
  // Whether each transfer has a high cost of its own, and needs no memory in
  // proportion to its size. Contiguous tensors then travel uncut, cuts keep to
  // 16 bytes, and small ragged parts are padded into one kAllGather.
  bool wants_few_transfers = false;
  // Whether reductions should go by levels, the first within nodes. The Device
  // must then run the reductions of ReduceBatch::AddConverting.
  bool reduces_by_levels = false;
  // Whether the tensors of a result that differ in dtype get separate blocks.
  // Only for a Device that is not the host.
  bool one_dtype_per_block = false;
};

class Transport {
 public:
  using Bytes = absl::Span<const std::byte>;

  // Must not wait for other ranks without a bound.
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual TransportTraits traits() const = 0;

  // For each rank, the lowest rank that it shares memory with, which may be
  // itself. Equal on all ranks, and never changing. Empty if none share any.
  virtual std::vector<int> nodes() const { return {}; }

  // For traces: this rank's number before any Split, and a monotonic clock in
  // nanoseconds.
  virtual int world_rank() const { return rank(); }
  virtual int64_t Now() const {
    return std::chrono::nanoseconds(Deadline::Clock::now().time_since_epoch())
        .count();
  }

  // Control: gives every rank each rank's slot. `mine` has 1 to `capacity`
  // bytes. `capacity` is a multiple of 16, and the same in every call on every
  // rank. Sets `all[r]` to a 16-byte-aligned view of rank r's slot, this
  // rank's too, which may have arbitrary bytes after the used part. The views
  // last until this rank next calls ExchangeSlots or Split.
  virtual absl::Status ExchangeSlots(const CallInfo& call, Bytes mine,
                                     size_t capacity,
                                     absl::Span<Bytes> all) = 0;

  // Control: runs a batch of kSend, kRecv and kBroadcast on host memory, and
  // returns when this rank's part is done.
  virtual absl::Status ExchangeOnHost(const CallInfo& call,
                                      absl::Span<const Transfer> batch) = 0;

  // Data: starts a batch on device memory. It may still be running on return,
  // but later work on the device's stream sees its results.
  //
  // In both planes a batch is not empty, and its transfers are independent, so
  // they must make progress together. Collectives come in the same order on all
  // ranks. What is in one batch here is in one batch on the peer. A rank with
  // no part in a round makes no call.
  virtual absl::Status Enqueue(const CallInfo& call,
                               absl::Span<const Transfer> batch) = 0;

  // Waits until everything on the device's stream is done.
  virtual absl::Status Synchronize(const CallInfo& call) = 0;

  // Called by every rank. `members` lists the ranks of this rank's new group,
  // in their new order. A rank in no group passes none, and gets null. The new
  // transport uses the same Device, and may outlive this one.
  virtual absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo& call, absl::Span<const int> members) = 0;

  // Makes a blocked call, and all later ones, return Aborted, and releases the
  // other ranks if it can. From any thread, any number of times.
  virtual void Abort(const absl::Status& reason) = 0;

  // Hands over the memory of a batch that failed. A transport that could not
  // cancel all of it keeps `memory` for as long as it may be touched.
  virtual void Abandon(std::shared_ptr<const void> memory) { memory.reset(); }

  // What runs asynchronous calls, and so calls this transport, maybe from a
  // thread of its own. Asked for once, at the first such call. Without one,
  // their work runs at the call.
  virtual std::unique_ptr<Worker> CreateWorker() { return nullptr; }
};

}  // namespace treecomm

template <>
struct std::tuple_size<treecomm::Transfer> : std::integral_constant<size_t, 6> {
};
template <size_t I>
struct std::tuple_element<I, treecomm::Transfer>
    : std::remove_reference<
          decltype(std::declval<treecomm::Transfer&>().get<I>())> {};

#endif  // TREECOMM_CORE_BACKEND_TRANSPORT_H_
