#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "treecomm/bench/harness/flat.h"
#include "treecomm/core/backend/transport.h"
#include "treecomm/core/runtime/state.h"

namespace treecomm::bench {
namespace {

using Kind = Transfer::Kind;

class TransportFlat final : public Flat {
 public:
  TransportFlat(Transport& transport, absl::Duration timeout, BindBatch bind)
      : transport_(transport),
        rank_(transport.rank()),
        size_(transport.size()),
        timeout_(timeout),
        bind_(std::move(bind)) {}

  bool CanSum(DType dtype) const override {
    return (transport_.traits().summable_dtypes >> static_cast<int>(dtype)) & 1;
  }

  Action Broadcast(std::byte* data, int64_t bytes) override {
    return Bind({BroadcastFrom(0, data, bytes)});
  }

  Action AllGather(std::byte* data, Sizes parts) override {
    if (transport_.traits().has_all_gather &&
        std::ranges::count(parts, parts[0]) == size_) {
      return Bind({{.kind = Kind::kAllGather,
                    .bytes = parts[0],
                    .src = data + rank_ * parts[0],
                    .dst = data}});
    }
    std::vector<Transfer> batch;
    for (int root = 0; root < size_; data += parts[root++]) {
      batch.push_back(BroadcastFrom(root, data, parts[root]));
    }
    return Bind(std::move(batch));
  }

  Action AllToAll(const std::byte* src, Sizes sent, std::byte* dst,
                  Sizes received) override {
    std::vector<Transfer> batch;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) {
        batch.push_back({.kind = Kind::kSend,
                         .peer = peer,
                         .bytes = sent[peer],
                         .src = src});
        batch.push_back({.kind = Kind::kRecv,
                         .peer = peer,
                         .bytes = received[peer],
                         .dst = dst});
      }
      src += sent[peer];
      dst += received[peer];
    }
    return Bind(std::move(batch));
  }

  Action AllReduce(DType dtype, const std::byte* src, std::byte* dst,
                   int64_t bytes) override {
    return Bind({{Kind::kAllReduce, dtype, 0, bytes, src, dst}});
  }

  Action ReduceScatter(DType dtype, const std::byte* src, Sizes parts,
                       std::byte* dst) override {
    if (transport_.traits().has_reduce_scatter &&
        std::ranges::count(parts, parts[0]) == size_) {
      return Bind({{Kind::kReduceScatter, dtype, 0, parts[0], src, dst}});
    }
    std::vector<Transfer> batch;
    for (int root = 0; root < size_; src += parts[root++]) {
      batch.push_back({Kind::kReduce, dtype, root, parts[root], src,
                       root == rank_ ? dst : nullptr});
    }
    return Bind(std::move(batch));
  }

 private:
  Transfer BroadcastFrom(int root, std::byte* data, int64_t bytes) const {
    return {.kind = Kind::kBroadcast,
            .peer = root,
            .bytes = bytes,
            .src = root == rank_ ? data : nullptr,
            .dst = root == rank_ ? nullptr : data};
  }

  Action Bind(std::vector<Transfer> batch) {
    std::erase_if(batch, [](const Transfer& one) { return one.bytes == 0; });
    if (bind_ != nullptr && !batch.empty()) return bind_(std::move(batch));
    // One deadline for all calls spares each a look at the clock.
    return [&transport = transport_, batch = std::move(batch),
            call = CallInfo{.operation = "Baseline",
                            .deadline = Deadline::After(timeout_)}] {
      return batch.empty() ? absl::OkStatus() : transport.Enqueue(call, batch);
    };
  }

  Transport& transport_;
  const int rank_;
  const int size_;
  const absl::Duration timeout_;
  const BindBatch bind_;
};

}  // namespace

std::unique_ptr<Flat> CreateTransportFlat(Communicator& comm, BindBatch bind) {
  return std::make_unique<TransportFlat>(
      internal::CommunicatorAccess::state(comm)
          ->resources.transport.unguarded(),
      comm.options().timeout, std::move(bind));
}

}  // namespace treecomm::bench
