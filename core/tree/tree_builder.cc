#include "treecomm/core/tree/tree_builder.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/lru_cache.h"
#include "treecomm/core/base/mutex.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm {
namespace {

using internal::ByteSpan;
using internal::LeafType;
using internal::StructurePtr;

// Each entry of a record starts with one of these. A key and a tag come before
// their node.
enum Marker : char {
  kTextKey,    // Then its length as a size_t, and its text.
  kTag,        // The same.
  kNumberKey,  // Then an int64_t.
  kLeaf,       // Then a LeafType.
  kOpen,       // Then a NodeKind.
  kClose,
};

template <typename T>
void Put(char* out, Marker marker, const T& value) {
  *out = marker;
  std::memcpy(out + 1, &value, sizeof value);
}

StructurePtr Misuse(std::string_view what) {
  return internal::Structure::Invalid(
      absl::InvalidArgumentError(absl::StrCat("TreeBuilder: ", what)));
}

StructurePtr BuildStructure(ByteSpan record) {
  internal::StructureBuilder builder;
  internal::ByteReader reader(record);
  std::vector<NodeKind> open;
  std::optional<Key> key;
  std::string_view tag;
  bool has_root = false;
  const auto read_text = [&] {
    return internal::AsText(reader.Raw(reader.Fixed<size_t>()));
  };
  while (reader.remaining() > 0 && builder.status().ok()) {
    const auto marker = reader.Fixed<Marker>();
    if (has_root && open.empty()) return Misuse("the tree was already whole");
    if (marker == kTag) {
      tag = read_text();
    } else if (marker == kTextKey || marker == kNumberKey) {
      if (key) return Misuse("a key has no value");
      key =
          marker == kTextKey ? Key(read_text()) : Key(reader.Fixed<int64_t>());
    } else if (marker == kClose) {
      if (key) return Misuse("a key has no value");
      if (open.empty()) return Misuse("Close has no Open");
      if (tag.data() != nullptr) builder.SetTagOfOpen(std::exchange(tag, {}));
      builder.Close();
      open.pop_back();
    } else {
      if (key.has_value() !=
          (!open.empty() && open.back() == NodeKind::kDict)) {
        return Misuse(
            "each child of a dict needs a key, and nothing else does");
      }
      Key own = std::exchange(key, std::nullopt).value_or(0);
      if (marker == kLeaf) {
        builder.AddLeaf(reader.Fixed<LeafType>(), std::move(own), tag);
      } else {
        open.push_back(reader.Fixed<NodeKind>());
        if (open.back() == NodeKind::kLeaf)
          return Misuse("a leaf cannot be opened");
        builder.Open(open.back(), std::move(own), tag);
      }
      tag = {};
      has_root = true;
    }
  }
  if (builder.status().ok() && (!has_root || !open.empty())) {
    return Misuse("the tree is not whole");
  }
  return builder.Finish();
}

class KnownStructures {
 public:
  StructurePtr Of(ByteSpan record) {
    const internal::Fingerprint key = internal::FingerprintOf(record);
    const internal::MutexLock lock(mutex_);
    if (const StructurePtr* known = cache_.Use(key)) return *known;
    StructurePtr built = BuildStructure(record);
    // Its index will take as much again.
    const size_t bytes =
        2 * (built->nodes().size() * sizeof(internal::Node) + record.size());
    cache_.Insert(key, built, static_cast<int64_t>(bytes));
    cache_.Trim();
    return built;
  }

 private:
  absl::Mutex mutex_;
  internal::LruCache<StructurePtr> cache_ ABSL_GUARDED_BY(mutex_){
      256, int64_t{64} << 20};
};

}  // namespace

inline char* TreeBuilder::Extend(size_t size) {
  used_ += size;
  if (used_ > record_.size()) [[unlikely]] {
    record_.resize(std::max<size_t>(2 * used_, 512));
  }
  return record_.data() + used_ - size;
}

void TreeBuilder::RecordText(char marker, std::string_view text) {
  constexpr size_t kHead = 1 + sizeof(size_t);
  char* const out = Extend(kHead + text.size());
  Put(out, static_cast<Marker>(marker), text.size());
  std::ranges::copy(text, out + kHead);
}

void TreeBuilder::SetKey(std::string_view key) { RecordText(kTextKey, key); }

void TreeBuilder::SetKey(int64_t key) {
  Put(Extend(1 + sizeof key), kNumberKey, key);
}

void TreeBuilder::RecordLeaf(const Leaf& leaf, std::string_view tag) {
  if (!tag.empty()) RecordText(kTag, tag);
  Put(Extend(1 + sizeof(LeafType)), kLeaf, LeafType::Of(leaf));
  past_limit_ |= ++nodes_ > kMaxNodes;
}

void TreeBuilder::Open(NodeKind kind, std::string_view tag) {
  if (!tag.empty()) RecordText(kTag, tag);
  Put(Extend(1 + sizeof kind), kOpen, kind);
  past_limit_ |= ++nodes_ > kMaxNodes;
  past_limit_ |= ++depth_ > kMaxDepth;
}

void TreeBuilder::Close() {
  *Extend(1) = kClose;
  --depth_;
}

void TreeBuilder::CloseWithTag(std::string_view tag) {
  RecordText(kTag, tag);
  Close();
}

Tree TreeBuilder::Finish() && {
  static auto* const known = new KnownStructures;
  return internal::TreeAccess::Make(
      known->Of(internal::AsBytes({record_.data(), used_})),
      std::move(leaves_));
}

}  // namespace treecomm
