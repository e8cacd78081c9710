// What the protocol keeps between the calls of one communicator.

#ifndef TREECOMM_CORE_PROTOCOL_PROTOCOL_STATE_H_
#define TREECOMM_CORE_PROTOCOL_PROTOCOL_STATE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "treecomm/core/protocol/slot.h"

namespace treecomm::internal {

// What this rank and one peer know of the trees sent between them.
struct PairState {
  static constexpr size_t kMaxEntries = 16;
  static constexpr int64_t kMaxBytes = int64_t{4} << 20;

  SchemaCache sent{kMaxEntries, kMaxBytes};
  SchemaCache received{kMaxEntries, kMaxBytes};
  uint64_t sends = 0;
  uint64_t receives = 0;
  uint32_t latest_received = 0;  // The peer's number for that send.
};

struct ProtocolState {
  static constexpr size_t kSpareEntries = 256;
  static constexpr int64_t kMaxBytes = int64_t{32} << 20;

  // In one call each rank can add a structure and a table of shapes.
  explicit ProtocolState(int ranks)
      : slot_capacity(SlotCapacity(ranks)),
        schemas(kSpareEntries + 2 * static_cast<size_t>(ranks), kMaxBytes) {}

  const size_t slot_capacity;
  // The same on all ranks: the number of collectives so far, and their cache.
  uint64_t sequence = 0;
  SchemaCache schemas;
  absl::node_hash_map<int, PairState> pairs;

  // Buffers that every call reuses.
  ByteWriter own_slot;
  std::vector<ByteSpan> slot_bytes;
  std::vector<IncomingSlot> slots;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PROTOCOL_PROTOCOL_STATE_H_
