// The stand-in's device and pinned memory. The Machine's mutex guards it.
//
// A device address is in a range that the host may not touch, and its bytes are
// in a heap block of exactly their size. Every access names its stream, and is
// checked against earlier ones for an order between the two.

#ifndef TREECOMM_BACKENDS_NCCL_STAND_IN_MEMORY_H_
#define TREECOMM_BACKENDS_NCCL_STAND_IN_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace treecomm::internal::gpu {

inline constexpr int kPoison = 0xcd;

// For each stream, the last of its steps that is known to be done.
class VectorClock {
 public:
  uint64_t of(size_t stream) const {
    return stream < ticks_.size() ? ticks_[stream] : 0;
  }
  void Advance(size_t stream, uint64_t tick);
  void Join(const VectorClock& other);

 private:
  absl::InlinedVector<uint64_t, 16> ticks_;
};

// The step that a stream is running.
struct Actor {
  int gpu = 0;
  size_t stream = 0;
  std::string_view name;
  VectorClock clock;
};

// The recent accesses to one thing.
class AccessLog {
 public:
  // Returns the name of an access that this one races with, or nothing.
  std::string_view Add(const Actor& actor, int64_t begin, int64_t end,
                       bool write);

 private:
  struct Access {
    size_t stream;
    uint64_t tick;
    std::string_view name;
    int64_t begin;
    int64_t end;
    bool write;
  };

  std::vector<Access> accesses_;
};

struct Allocation {
  bool Holds(const std::byte* first, int64_t count) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(first) -
                             reinterpret_cast<uintptr_t>(address);
    return count <= bytes && offset <= static_cast<uintptr_t>(bytes - count);
  }

  std::byte* address = nullptr;
  int64_t bytes = 0;
  int gpu = 0;  // -1 for pinned memory, whose address is its storage.
  std::unique_ptr<std::byte[]> storage;
  AccessLog log;
  // The parts of pinned memory that enqueued copies will use.
  std::multimap<const std::byte*, int64_t> in_flight;
};

class Memory {
 public:
  static constexpr int kPinned = -1;

  explicit Memory(int64_t bytes_per_gpu) : bytes_per_gpu_(bytes_per_gpu) {}

  absl::StatusOr<std::byte*> Allocate(int gpu, int64_t bytes);
  void Free(const Allocation& allocation);
  size_t count() const { return allocations_.size(); }

  // The live allocation of `gpu` that holds these bytes. `user` is for the
  // error.
  absl::StatusOr<Allocation*> Find(std::string_view user, int gpu,
                                   const std::byte* address, int64_t bytes);

  // Where the host can reach bytes that `actor` is about to use.
  absl::StatusOr<std::byte*> Access(const Actor& actor,
                                    const std::byte* address, int64_t bytes,
                                    bool write, bool pinned = false);

 private:
  std::byte* NextDeviceAddress(int64_t bytes);

  const int64_t bytes_per_gpu_;
  std::map<const std::byte*, Allocation> allocations_;
  std::map<int, int64_t> bytes_in_use_;
  int64_t cursor_ = 0;
};

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_STAND_IN_MEMORY_H_
