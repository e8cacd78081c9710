// A slot is the message in which a rank describes its call to the others:
//
//   header   32 bytes
//   out      the fingerprint of `out`, if the header has kHasOut
//   parts    if it has kHasParts: a byte with two bits of mode for each part,
//            and then each part that is not absent
//   payload  if it has kHasPayload: the packed tensors, on a multiple of 16
//
// A part is inline (a varint size and the bytes), cached (a fingerprint), or
// deferred to a further round (a varint size and a fingerprint, for the parts
// that can be cached; only the size for the others).

#ifndef TREECOMM_CORE_PROTOCOL_SLOT_H_
#define TREECOMM_CORE_PROTOCOL_SLOT_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/base/lru_cache.h"
#include "treecomm/core/call/operation.h"
#include "treecomm/core/tree/schema.h"

namespace treecomm::internal {

inline constexpr uint8_t kProtocolVersion = 5;

// Every rank's slot in an agreement has this many bytes.
constexpr size_t SlotCapacity(int ranks) {
  return std::max<size_t>(128, 65536 / ranks / 16 * 16);
}

struct Header {
  enum Flag : uint8_t {
    kHasOut = 1,  // See OutCheck::kByFingerprint.
    kHasParts = 2,
    kHasPayload = 4,
    kPrepares = 8,
    kUnchecked = 16,
    kSends = 32,  // These two are for a pair.
    kReceives = 64,
    kChecksOwnOut = 128,  // See OutCheck::kByEachRank.
  };

  bool has(Flag flag) const { return (flags & flag) != 0; }

  uint8_t version = kProtocolVersion;
  Operation operation = Operation::kBarrier;
  uint8_t error : 7 = 0;   // An absl::StatusCode. The message is part kValues.
  bool uncut : 1 = false;  // The sender's CallContext::uncut.
  uint8_t flags = 0;
  uint32_t sequence = 0;
  int64_t payload_bytes = 0;  // Of the tree, wherever they travel.
  Fingerprint match;          // Of all that ranks must have in common.
};

// A structure or a table of shapes that the other side has seen.
struct CachedPart {
  std::string bytes;
  StructurePtr structure;  // Decoded on first use.
};

// Both ends change theirs in the same way, so a sender knows every miss.
using SchemaCache = LruCache<CachedPart>;

// One of the variable-length fields of a slot.
struct Part {
  enum Index : uint8_t { kStructure, kShapes, kValues, kExtra, kCount };
  enum class Mode : uint8_t { kAbsent, kInline, kCached, kDeferred };

  static constexpr bool IsCacheable(int index) { return index <= kShapes; }

  Mode mode = Mode::kAbsent;
  uint32_t size = 0;
  const std::byte* data = nullptr;  // Null until a deferred part arrives.
  Fingerprint key;
  CachedPart* entry = nullptr;

  ByteSpan bytes() const { return {data, size}; }
};

// A slot before it is written. The views must outlive the exchange.
struct OutgoingSlot {
  // Replaces the contents with an error in this rank's input.
  void SetError(const absl::Status& error);

  // Sends the fingerprint of `outs`, which are valid.
  void SetOuts(absl::Span<const Tree> outs) {
    header.flags |= Header::kHasOut;
    out = OutFingerprint(outs);
  }

  ByteSpan part(int index) const;

  Header header;
  Fingerprint out;
  const StructurePtr* structure = nullptr;
  ByteSpan shapes;
  ByteSpan values;
  ByteSpan extra;
  // Whether the payload goes in the slot if there is room.
  bool offers_payload = false;
};

// Writes all but the payload. Returns the place for that, if it goes in the
// slot.
std::byte* WriteSlot(const OutgoingSlot& outgoing, const SchemaCache& cache,
                     size_t capacity, ByteWriter& out);

// A slot that was received. It views those bytes, the cache and the deferred
// bytes.
struct IncomingSlot {
  // Checks the slot. Of another version it reads the header alone.
  absl::Status Read(ByteSpan slot);

  // Looks up the cached parts and caches the new ones, once all have arrived.
  // `own` is this rank's structure if this is its own slot.
  absl::Status Resolve(SchemaCache& cache, const StructurePtr* own);

  // The error that the sender found in its input, or OK.
  absl::Status status() const;
  absl::StatusOr<Schema> DecodeSchema() const;
  ByteSpan payload() const {
    return {payload_data, static_cast<size_t>(header.payload_bytes)};
  }

  Header header;
  Fingerprint out;
  std::array<Part, Part::kCount> parts;
  const std::byte* payload_data = nullptr;
  int64_t control_bytes = 0;  // Used, beside the payload.
  bool has_deferred = false;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_PROTOCOL_SLOT_H_
