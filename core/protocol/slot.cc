#include "treecomm/core/protocol/slot.h"

#include <cstring>
#include <iterator>

#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/packing.h"
#include "treecomm/core/tree/structure_decoding.h"

namespace treecomm::internal {
namespace {

using Mode = Part::Mode;

static_assert(sizeof(Header) == 32);

// A size is below 2^35.
constexpr size_t kMaxSizeBytes = 5;

constexpr size_t ReferenceBytes(int index) {
  return kMaxSizeBytes + (Part::IsCacheable(index) ? sizeof(Fingerprint) : 0);
}

// Writes the parts in order. Each is inline if that leaves room to refer to the
// later ones.
void WriteParts(const OutgoingSlot& outgoing, const SchemaCache& cache,
                size_t capacity, ByteWriter& out) {
  const ByteSpan parts[] = {outgoing.part(Part::kStructure), outgoing.shapes,
                            outgoing.values, outgoing.extra};
  const auto least = [&](int i) {
    return parts[i].empty()
               ? 0
               : std::min(ReferenceBytes(i), kMaxSizeBytes + parts[i].size());
  };
  size_t reserved = least(0) + least(1) + least(2) + least(3);
  std::byte* const modes = out.Reserve(1);
  out.Fixed(uint8_t{0});
#pragma GCC unroll 4
  for (int i = 0; i < Part::kCount; ++i) {
    const ByteSpan bytes = parts[i];
    if (bytes.empty()) continue;
    reserved -= least(i);
    const size_t end = out.size() + kMaxSizeBytes + bytes.size() + reserved;
    Mode mode = end <= capacity ? Mode::kInline : Mode::kDeferred;
    Fingerprint key;
    if (i == Part::kStructure ||
        (i == Part::kShapes && mode != Mode::kInline)) {
      key = i == Part::kStructure ? (*outgoing.structure)->index().fingerprint
                                  : FingerprintOf(bytes);
      if (cache.Contains(key)) mode = Mode::kCached;
    }
    *modes |= std::byte(static_cast<int>(mode) << (2 * i));
    if (mode != Mode::kCached) out.Varint(bytes.size());
    if (mode == Mode::kInline) {
      out.Raw(bytes);
    } else if (Part::IsCacheable(i)) {
      out.Fixed(key);
    }
  }
}

}  // namespace

void OutgoingSlot::SetError(const absl::Status& error) {
  constexpr size_t kMaxMessageBytes = 1500;  // Fits a pair's slot.
  header.error = static_cast<uint8_t>(error.code());
  header.payload_bytes = 0;
  structure = nullptr;
  shapes = {};
  extra = {};
  values = AsBytes(error.message().substr(0, kMaxMessageBytes));
  offers_payload = false;
}

ByteSpan OutgoingSlot::part(int index) const {
  if (index == Part::kStructure) {
    return structure != nullptr ? AsBytes((*structure)->index().encoding)
                                : ByteSpan();
  }
  return index == Part::kShapes   ? shapes
         : index == Part::kValues ? values
                                  : extra;
}

std::byte* WriteSlot(const OutgoingSlot& outgoing, const SchemaCache& cache,
                     size_t capacity, ByteWriter& out) {
  out.Clear();
  // Nothing below grows the buffer again, so `slot` stays valid.
  std::byte* const slot = out.Reserve(capacity + kMaxVarintBytes);
  Header header = outgoing.header;
  out.Commit(slot + sizeof header);
  if (header.has(Header::kHasOut)) out.Fixed(outgoing.out);
  if (outgoing.structure != nullptr || !outgoing.shapes.empty() ||
      !outgoing.values.empty() || !outgoing.extra.empty()) {
    header.flags |= Header::kHasParts;
    WriteParts(outgoing, cache, capacity, out);
  }
  std::byte* payload = nullptr;
  const auto used = static_cast<int64_t>(out.size());
  const int64_t start = AlignUp(used, kPackAlignment);
  if (outgoing.offers_payload &&
      start + header.payload_bytes <= static_cast<int64_t>(capacity)) {
    header.flags |= Header::kHasPayload;
    payload = slot + start;
    std::fill(slot + used, payload, std::byte{0});
    out.Commit(payload + header.payload_bytes);
  }
  std::memcpy(slot, &header, sizeof header);
  return payload;
}

absl::Status IncomingSlot::Read(ByteSpan slot) {
  ByteReader in(slot);
  header = in.Fixed<Header>();
  payload_data = nullptr;
  has_deferred = false;
  if (!in.ok()) return Malformed("slot");
  if (header.version != kProtocolVersion) header.flags = 0;
  if (header.has(Header::kHasOut)) out = in.Fixed<Fingerprint>();
#pragma GCC unroll 4
  for (Part& part : parts) {
    part.mode = Mode::kAbsent;
    part.size = 0;
    part.entry = nullptr;
  }
  int modes = header.has(Header::kHasParts) ? in.Fixed<uint8_t>() : 0;
  for (int i = 0; modes != 0; ++i, modes >>= 2) {
    Part& part = parts[i];
    part.mode = static_cast<Mode>(modes & 3);
    if (part.mode == Mode::kAbsent) continue;
    const uint64_t size = part.mode == Mode::kCached ? 0 : in.Varint();
    if (size > kMaxMetadataBytes || (size == 0 && part.mode != Mode::kCached) ||
        (part.mode == Mode::kCached && !Part::IsCacheable(i))) {
      return Malformed("slot");
    }
    has_deferred |= part.mode == Mode::kDeferred;
    part.size = static_cast<uint32_t>(size);
    part.data = part.mode == Mode::kInline ? in.Raw(size).data() : nullptr;
    if (part.mode != Mode::kInline && Part::IsCacheable(i)) {
      part.key = in.Fixed<Fingerprint>();
    }
  }
  control_bytes = static_cast<int64_t>(slot.size() - in.remaining());
  if (header.version != kProtocolVersion) return absl::OkStatus();
  if (header.payload_bytes < 0 || header.payload_bytes > kMaxPayloadBytes) {
    return Malformed("slot");
  }
  if (header.has(Header::kHasPayload)) {
    control_bytes += std::ssize(in.Raw(-control_bytes & (kPackAlignment - 1)));
    payload_data = in.Raw(header.payload_bytes).data();
  }
  return in.ok() ? absl::OkStatus() : Malformed("slot");
}

absl::Status IncomingSlot::Resolve(SchemaCache& cache,
                                   const StructurePtr* own) {
  for (int i : {Part::kStructure, Part::kShapes}) {
    Part& part = parts[i];
    if (part.mode == Mode::kAbsent) continue;
    if (part.mode == Mode::kInline) {
      // Shapes that fit are not cached, since they may change at every call.
      if (i == Part::kShapes) continue;
      part.key = FingerprintOf(part.bytes());
    }
    part.entry = cache.Use(part.key);
    if (part.entry == nullptr) {
      if (part.mode == Mode::kCached) return Malformed("fingerprint");
      part.entry = &cache.Insert(
          part.key, {std::string(AsText(part.bytes())), nullptr}, part.size);
    }
    part.data = AsBytes(part.entry->bytes).data();
    part.size = part.entry->bytes.size();
    if (i == Part::kStructure && own != nullptr &&
        part.entry->structure == nullptr) {
      part.entry->structure = *own;
    }
  }
  return absl::OkStatus();
}

absl::Status IncomingSlot::status() const {
  if (header.error == 0) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(header.error),
          AsText(parts[Part::kValues].bytes())};
}

absl::StatusOr<Schema> IncomingSlot::DecodeSchema() const {
  CachedPart* entry = parts[Part::kStructure].entry;
  if (entry == nullptr) return Malformed("slot");
  if (entry->structure == nullptr) {
    TC_ASSIGN_OR_RETURN(entry->structure,
                        DecodeStructure(AsBytes(entry->bytes)));
  }
  return internal::DecodeSchema(entry->structure, parts[Part::kShapes].bytes(),
                                parts[Part::kValues].bytes());
}

}  // namespace treecomm::internal
