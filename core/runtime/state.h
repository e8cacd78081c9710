// The state behind a Communicator. Only the thread in a call uses it, except
// for the parts whose types say that they are thread-safe.

#ifndef TREECOMM_CORE_RUNTIME_STATE_H_
#define TREECOMM_CORE_RUNTIME_STATE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "treecomm/core/base/lru_cache.h"
#include "treecomm/core/call/call_context.h"
#include "treecomm/core/exec/payload_reducer.h"
#include "treecomm/core/exec/work.h"
#include "treecomm/core/protocol/encoded_tree.h"
#include "treecomm/core/protocol/protocol_state.h"
#include "treecomm/core/runtime/history.h"
#include "treecomm/core/runtime/options.h"
#include "treecomm/core/runtime/task_queue.h"

namespace treecomm::internal {

struct CommunicatorState {
  static constexpr size_t kMaxCacheEntries = 256;
  static constexpr int64_t kMaxCacheBytes = int64_t{256} << 20;

  CommunicatorState(std::unique_ptr<Transport> transport,
                    std::shared_ptr<Device> device,
                    const CommunicatorOptions& options)
      : resources(std::move(transport), std::move(device),
                  options.staging_bytes, options.trace),
        options(options),
        protocol(resources.topology.size) {}

  RankResources resources;
  CommunicatorOptions options;
  ProtocolState protocol;

  std::atomic<bool> in_call = false;
  History history;
  TaskQueue tasks;

  // Plans, and whatever else this rank need not work out again. See
  // Call::Cached.
  LruCache<std::shared_ptr<void>> cache{kMaxCacheEntries, kMaxCacheBytes};

  // Reused by every call, so that a small one allocates next to nothing.
  EncodedTree input;
  ByteWriter key;  // What goes into a fingerprint.
  Work work;
  Executor executor;
  PayloadReducer payload_reducer;
};

// The state behind a Prepared: work that was kept.
struct PreparedState {
  // The peers of a prepared SendRecv, and the number that each sender gave it.
  struct Pairing {
    int dst;
    int src;
    uint32_t own_number;
    uint32_t src_number;
  };

  ~PreparedState() {
    // The last run may still be on the stream.
    RankResources& resources = communicator->resources;
    if (!resources.location.is_host())
      resources.device->Retain(recording.owners);
  }

  std::shared_ptr<CommunicatorState> communicator;
  Recording recording;
  std::vector<Tree> results;
  std::string origin;  // "PrepareAllReduce #3"
  bool collective = true;
  std::optional<Pairing> pairing;  // Unset for a rank that is its own peer.
  uint64_t runs = 0;               // Counted only if it is not a collective.
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_RUNTIME_STATE_H_
