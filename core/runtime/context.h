// The state behind a Communicator. Only the thread in a call uses it, except
// for the link and the history.

#ifndef TREECOMM_CORE_RUNTIME_CONTEXT_H_
#define TREECOMM_CORE_RUNTIME_CONTEXT_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/lru_cache.h"
#include "treecomm/core/plan/plan.h"
#include "treecomm/core/runtime/communicator.h"
#include "treecomm/core/runtime/executor.h"
#include "treecomm/core/runtime/history.h"
#include "treecomm/core/runtime/input.h"
#include "treecomm/core/runtime/link.h"
#include "treecomm/core/runtime/slot.h"

namespace treecomm::internal {

// What this rank and one peer know of the trees sent between them.
struct PairState {
  static constexpr size_t kMaxEntries = 16;
  static constexpr int64_t kMaxBytes = int64_t{4} << 20;

  DescriptionCache sent{kMaxEntries, kMaxBytes};
  DescriptionCache received{kMaxEntries, kMaxBytes};
  uint64_t sends = 0;
  uint64_t receives = 0;
};

// Its address keeps memos of different types apart.
template <typename T>
inline char memo_kind = 0;

struct Context {
  Context(std::unique_ptr<Transport> transport, std::shared_ptr<Device> device,
          CommunicatorOptions options);

  // Looks in `memos` for a T, or else keeps the one that `make` returns, with
  // the bytes that it takes. The result lasts until the call ends.
  template <typename T, typename Make>
  absl::StatusOr<T*> Memo(Fingerprint key, Make make) {
    key.high ^= reinterpret_cast<uintptr_t>(&memo_kind<T>);
    if (auto* found = memos.Use(key)) return static_cast<T*>(found->get());
    absl::StatusOr<T> made = make();
    if (!made.ok()) return made.status();
    const int64_t bytes = made->Footprint();
    return static_cast<T*>(
        memos.Insert(key, std::make_shared<T>(*std::move(made)), bytes).get());
  }

  // The device outlives the transport, which may use it.
  const std::shared_ptr<Device> device;
  Link link;
  CommunicatorOptions options;
  const Topology topology;
  const Location location;
  const size_t slot_capacity;

  std::atomic<bool> busy = false;
  uint64_t sequence = 0;
  History history;

  // The same on all ranks.
  DescriptionCache descriptions;
  absl::node_hash_map<int, PairState> pairs;
  // Plans and other work that this rank need not repeat.
  LruCache<std::shared_ptr<void>> memos;

  // Reused by every call, so that a small one allocates next to nothing.
  Input input;
  ByteWriter slot;
  ByteWriter key;  // What goes into a fingerprint.
  std::vector<ByteSpan> slots;
  std::vector<Notice> notices;
  std::vector<const Tensor*> inputs;
  std::vector<const Tensor*> outputs;
  std::vector<ReduceSource> sources;
  ReduceBatch reductions;
  Executor executor;
};

struct CommunicatorAccess {
  static const std::shared_ptr<Context>& context(const Communicator& comm) {
    return comm.context_;
  }
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_CONTEXT_H_
