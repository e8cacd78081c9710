// A cache by fingerprint, bounded in entries and in bytes. The same calls in
// the same order leave the same entries, in any process.

#ifndef TREECOMM_CORE_BASE_LRU_CACHE_H_
#define TREECOMM_CORE_BASE_LRU_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "treecomm/core/base/fingerprint.h"

namespace treecomm::internal {

// Only Trim removes entries, so pointers to values last until it is called.
template <typename Value>
class LruCache {
 public:
  LruCache(size_t max_entries, int64_t max_bytes)
      : max_entries_(max_entries), max_bytes_(max_bytes) {}

  size_t size() const { return entries_.size(); }
  int64_t bytes() const { return bytes_; }

  // Does not count as a use.
  bool Contains(const Fingerprint& key) const { return index_.contains(key); }

  // Null if there is no such entry.
  Value* Use(const Fingerprint& key) {
    if (!entries_.empty() && entries_.front().key == key) {
      return &entries_.front().value;
    }
    auto it = index_.find(key);
    if (it == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, it->second);
    return &it->second->value;
  }

  // `key` must be new.
  Value& Insert(const Fingerprint& key, Value value, int64_t bytes) {
    // One that can never stay goes last, so that it pushes no other out.
    auto where = bytes > max_bytes_ ? entries_.end() : entries_.begin();
    auto it = entries_.insert(where, {key, std::move(value), bytes});
    index_.emplace(key, it);
    bytes_ += bytes;
    return it->value;
  }

  // Drops the least recently used entries until the bounds hold.
  void Trim() {
    while (entries_.size() > max_entries_ || bytes_ > max_bytes_) DropOldest();
  }

 private:
  struct Entry {
    Fingerprint key;
    Value value;
    int64_t bytes;
  };

  // Out of line, since every call trims, and few drop anything.
  [[gnu::noinline]] void DropOldest() {
    bytes_ -= entries_.back().bytes;
    index_.erase(entries_.back().key);
    entries_.pop_back();
  }

  size_t max_entries_;
  int64_t max_bytes_;
  int64_t bytes_ = 0;
  std::list<Entry> entries_;  // The most recently used first.
  absl::flat_hash_map<Fingerprint, typename std::list<Entry>::iterator> index_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_BASE_LRU_CACHE_H_
