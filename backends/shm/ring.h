// A queue of records in shared memory, from one rank to one other.
//
// A record is a header and some bytes of a message, and never wraps around.
// Each side has a count of bytes that it alone writes. It raises that count
// after it has touched a record, which hands the record's memory to the other
// side. All such accesses are sequentially consistent: beyond acquire and
// release order, a rank that goes to sleep must see the count, or else be seen
// to sleep.

#ifndef TREECOMM_BACKENDS_SHM_RING_H_
#define TREECOMM_BACKENDS_SHM_RING_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "treecomm/core/base/bytes.h"

namespace treecomm::internal::shm {

// Processors fetch cache lines in pairs.
inline constexpr size_t kFlagAlignment = 128;
// Of a record's start and of its bytes. A header takes this much.
inline constexpr int64_t kRecordAlignment = 64;

struct RingCounts {
  alignas(kFlagAlignment) std::atomic<uint64_t> written;
  alignas(kFlagAlignment) std::atomic<uint64_t> read;
};

struct Ring {
  RingCounts* counts = nullptr;
  std::byte* records = nullptr;
  int64_t capacity = 0;  // A multiple of kRecordAlignment.
};

struct RecordHeader {
  int64_t record_bytes() const {
    return kRecordAlignment + AlignUp(bytes, kRecordAlignment);
  }

  uint32_t bytes;  // A multiple of kRecordAlignment, but for a message's last.
  uint8_t tag;
  uint8_t is_last;
  uint8_t was_streamed = 0;  // Past the writer's caches.
};

class RingWriter {
 public:
  explicit RingWriter(Ring ring = {}) : ring_(ring) {}

  // Writes the next record of a message that has `left` bytes to go, with at
  // most `limit` of them. `fill(to, bytes)` copies those, and returns
  // `was_streamed`. False if there is no room.
  template <typename Fill>
  bool Write(uint8_t tag, int64_t left, int64_t limit, Fill fill) {
    const int64_t bytes =
        std::min({left, limit, ring_.capacity - offset_ - kRecordAlignment});
    RecordHeader header = {static_cast<uint32_t>(bytes), tag, bytes == left};
    const uint64_t end = written_ + header.record_bytes();
    const auto capacity = static_cast<uint64_t>(ring_.capacity);
    if (end - read_ > capacity) {
      read_ = ring_.counts->read.load();
      if (end - read_ > capacity) return false;
    }
    header.was_streamed =
        fill(ring_.records + offset_ + kRecordAlignment, bytes);
    std::memcpy(ring_.records + offset_, &header, sizeof(header));
    offset_ += header.record_bytes();
    if (offset_ == ring_.capacity) offset_ = 0;
    ring_.counts->written.store(written_ = end);
    return true;
  }

 private:
  Ring ring_;
  int64_t offset_ = 0;
  uint64_t written_ = 0;
  uint64_t read_ = 0;  // As last seen.
};

class RingReader {
 public:
  explicit RingReader(Ring ring = {}) : ring_(ring) {}

  // Copies the next record's header, if there is a record.
  bool Peek(RecordHeader& header) {
    if (written_ == read_) {
      written_ = ring_.counts->written.load();
      if (written_ == read_) return false;
    }
    std::memcpy(&header, ring_.records + offset_, sizeof(header));
    return true;
  }

  // Whether a writer could have written it. Only then may it be used.
  bool IsValid(const RecordHeader& header) const {
    return header.record_bytes() <= ring_.capacity - offset_ &&
           static_cast<uint64_t>(header.record_bytes()) <= written_ - read_ &&
           (header.is_last != 0 || header.bytes % kRecordAlignment == 0);
  }

  const std::byte* bytes() const {
    return ring_.records + offset_ + kRecordAlignment;
  }

  void Pop(const RecordHeader& header) {
    offset_ += header.record_bytes();
    if (offset_ == ring_.capacity) offset_ = 0;
    ring_.counts->read.store(read_ += header.record_bytes());
  }

 private:
  Ring ring_;
  int64_t offset_ = 0;
  uint64_t read_ = 0;
  uint64_t written_ = 0;  // As last seen.
};

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_RING_H_
