#include "treecomm/core/ops/internal/part_lists.h"

#include "treecomm/core/base/limits.h"
#include "treecomm/core/tree/structure_decoding.h"

namespace treecomm::internal {
namespace {

bool ReadKindPart(ByteReader& in, KindPart& part) {
  part.role = in.Fixed<Claim::Role>();
  part.dtype = in.Fixed<DType>();
  const uint64_t ndim = in.Varint();
  if (part.role > Claim::Role::kServed ||
      static_cast<int>(part.dtype) >= kNumDTypes || ndim > kMaxDims) {
    return false;
  }
  for (uint64_t d = 0; d < ndim; ++d) {
    const uint64_t length = in.Varint();
    const uint64_t start = in.Varint();
    const uint64_t size = in.Varint();
    if (start > length || size > length - start) return false;
    part.whole.push_back(static_cast<int64_t>(length));
    part.box.push_back(
        {static_cast<int64_t>(start), static_cast<int64_t>(size)});
  }
  return in.ok() && CountElements(part.dtype, part.whole).ok();
}

}  // namespace

// A key is zero and a number, or else one more than its length and its text.
std::string EncodeName(const Path& name) {
  std::string encoded;
  const auto add_varint = [&](uint64_t value) {
    std::byte bytes[kMaxVarintBytes];
    encoded +=
        AsText({bytes, static_cast<size_t>(PutVarint(value, bytes) - bytes)});
  };
  for (const Key& key : name) {
    add_varint(key.is_text() ? key.text().size() + 1 : 0);
    if (!key.is_text()) add_varint(key.number());
    encoded += key.text();
  }
  return encoded;
}

std::string ShowName(std::string_view encoded) {
  Path name;
  for (ByteReader in(AsBytes(encoded)); in.remaining() > 0;) {
    const uint64_t head = in.Varint();
    name.push_back(head > 0 ? Key(AsText(in.Raw(head - 1))) : Key(in.Varint()));
  }
  return PathToString(name);
}

void WriteRosterEntry(const RosterEntry& entry, ByteWriter& roster) {
  roster.Text(entry.name);
  roster.Varint(uint64_t{entry.kind} << 2 | (entry.wants ? 2 : 0) |
                (entry.has ? 1 : 0));
  roster.Varint(entry.tie);
}

absl::StatusOr<std::vector<RosterEntry>> ReadRoster(ByteSpan roster) {
  std::vector<RosterEntry> entries;
  for (ByteReader in(roster); in.remaining() > 0;) {
    const std::string_view name = in.Text();
    const uint64_t kind = in.Varint();
    const uint64_t tie = in.Varint();
    if (!in.ok() || tie > entries.size() || kind >> 2 > entries.size()) {
      return Malformed("list of parts");
    }
    entries.push_back({name, static_cast<uint32_t>(kind >> 2),
                       static_cast<uint32_t>(tie), (kind & 1) != 0,
                       (kind & 2) != 0});
  }
  return entries;
}

void WriteKindPart(Claim::Role role, const Parts::Entry& part,
                   ByteWriter& kind) {
  kind.Fixed(role);
  kind.Fixed(part.tensor.dtype());
  kind.Varint(part.whole.size());
  for (size_t d = 0; d < part.whole.size(); ++d) {
    kind.Varint(part.whole[d]);
    kind.Varint(part.offset[d]);
    kind.Varint(part.tensor.shape()[d]);
  }
}

absl::StatusOr<std::vector<Kind>> ReadKinds(ByteSpan kinds) {
  std::vector<Kind> all;
  for (ByteReader in(kinds); in.remaining() > 0;) {
    ByteReader parts(in.Sized());
    Kind& kind = all.emplace_back();
    do {
      if (!ReadKindPart(parts, kind.emplace_back())) {
        return Malformed("list of parts");
      }
    } while (parts.remaining() > 0);
  }
  return all;
}

}  // namespace treecomm::internal
