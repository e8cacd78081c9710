#include "backends/host/pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <new>

#include "absl/base/config.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/mutex.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

namespace treecomm::internal {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kMaxBytes = int64_t{1} << 48;
// Blocks from this size on are mapped, so that freeing them really frees them.
constexpr int64_t kMappedBytes = int64_t{256} << 10;
constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr size_t kMaxPageBytes = size_t{64} << 10;

// Capacities are 1 to 16 units of kAlignment, and from there on eight to each
// doubling, so a new block wastes at most an eighth.
constexpr int kClassesPerDoubling = 8;

constexpr int ClassOf(int64_t bytes) {
  const uint64_t units = static_cast<uint64_t>(bytes - 1) / kAlignment;
  const int shift = static_cast<int>(std::bit_width(units | 8)) - 4;
  return shift * kClassesPerDoubling + static_cast<int>(units >> shift);
}

constexpr int64_t CapacityOf(int size_class) {
  const int shift = std::max(size_class / kClassesPerDoubling - 1, 0);
  return (size_class - shift * kClassesPerDoubling + 1) * kAlignment << shift;
}

constexpr int kNumClasses = ClassOf(kMaxBytes) + 1 + kClassesPerDoubling;

struct Block;

struct Links {
  Block* newer = nullptr;
  Block* older = nullptr;
};

// The header that precedes a buffer's bytes.
struct alignas(kAlignment) Block {
  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }

  // Room for the Buffer's control block, which spares a call of malloc.
  std::byte control[64];
  HostPool::State* pool;
  int64_t capacity;
  int64_t bytes;
  int size_class;
  Links by_class;
  Links by_age;
};

template <Links Block::* Member>
struct BlockList {
  void Push(Block* block) {
    block->*Member = {nullptr, newest};
    (newest != nullptr ? (newest->*Member).newer : oldest) = block;
    newest = block;
  }

  void Remove(Block* block) {
    const Links links = block->*Member;
    (links.newer != nullptr ? (links.newer->*Member).older : newest) =
        links.older;
    (links.older != nullptr ? (links.older->*Member).newer : oldest) =
        links.newer;
  }

  Block* newest = nullptr;
  Block* oldest = nullptr;
};

size_t MappedLength(int64_t capacity) {
  return (sizeof(Block) + capacity + kMaxPageBytes - 1) & ~(kMaxPageBytes - 1);
}

// Starts a large mapping on a huge page, and asks for such pages.
void* Map(size_t length) {
  const size_t spare = length >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapping = mmap(nullptr, length + spare, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (spare == 0) return mapping;
  const size_t before = -reinterpret_cast<uintptr_t>(mapping) % kHugePageBytes;
  std::byte* start = static_cast<std::byte*>(mapping) + before;
  if (before > 0) munmap(mapping, before);
  munmap(start + length, spare - before);
#ifdef MADV_HUGEPAGE
  madvise(start, length, MADV_HUGEPAGE);
#endif
  return start;
}

Block* NewBlock(HostPool::State* pool, int size_class) {
  const int64_t capacity = CapacityOf(size_class);
  void* memory = capacity >= kMappedBytes
                     ? Map(MappedLength(capacity))
                     : std::aligned_alloc(kAlignment, sizeof(Block) + capacity);
  if (memory == nullptr) return nullptr;
  auto* block = new (memory)
      Block{.pool = pool, .capacity = capacity, .size_class = size_class};
  ASAN_POISON_MEMORY_REGION(block->data(), capacity);
  return block;
}

// Blocks that go back to the system at the end of the scope. It is declared
// before a lock, so that the slow part happens outside.
class Discards {
 public:
  Discards() = default;
  Discards(const Discards&) = delete;
  Discards& operator=(const Discards&) = delete;

  ~Discards() {
    while (first_ != nullptr) {
      Block* block = first_;
      first_ = block->by_age.older;
      ASAN_UNPOISON_MEMORY_REGION(block->data(), block->capacity);
      if (block->capacity >= kMappedBytes) {
        munmap(block, MappedLength(block->capacity));
      } else {
        std::free(block);
      }
    }
  }

  void Add(Block* block) {
    block->by_age.older = first_;
    first_ = block;
  }

 private:
  Block* first_ = nullptr;
};

}  // namespace

class HostPool::State {
 public:
  explicit State(int64_t max_idle_bytes)
      : max_idle_bytes_(std::max<int64_t>(max_idle_bytes, 0)) {}

  // Null if memory has run out.
  Block* Take(int64_t bytes) {
    const int size_class = ClassOf(bytes);
    {
      const MutexLock lock(mutex_);
      // Sizes vary from call to call, so less than twice the size will do.
      for (int c = size_class; c < size_class + kClassesPerDoubling; ++c) {
        if (Block* block = by_class_[c].newest) {
          RemoveIdle(block);
          return HandOut(block, bytes);
        }
      }
    }
    return TakeFromSystem(size_class, bytes);
  }

  void Return(Block* block) {
    ASAN_POISON_MEMORY_REGION(block->data(), block->capacity);
    Discards discards;
    bool finished = false;
    {
      const MutexLock lock(mutex_);
      stats_.bytes_in_use -= block->bytes;
      if (block->capacity > max_idle_bytes_) {
        discards.Add(block);
      } else {
        by_class_[block->size_class].Push(block);
        by_age_.Push(block);
        stats_.idle_bytes += block->capacity;
        TrimTo(max_idle_bytes_, discards);
      }
      finished = IsFinished();
    }
    if (finished) delete this;
  }

  void ReleaseUnusedMemory() {
    Discards discards;
    const MutexLock lock(mutex_);
    TrimTo(0, discards);
    stats_.peak_bytes_in_use = stats_.bytes_in_use;
  }

  void Close() {
    Discards discards;
    bool finished = false;
    {
      const MutexLock lock(mutex_);
      closed_ = true;
      max_idle_bytes_ = 0;
      TrimTo(0, discards);
      finished = IsFinished();
    }
    if (finished) delete this;
  }

  HostMemoryStats stats() {
    const MutexLock lock(mutex_);
    return stats_;
  }

 private:
  Block* TakeFromSystem(int size_class, int64_t bytes) {
    DiscardSuperseded(size_class);
    Block* block = NewBlock(this, size_class);
    if (block == nullptr) {
      DiscardAllIdle();
      block = NewBlock(this, size_class);
      if (block == nullptr) return nullptr;
    }
    const MutexLock lock(mutex_);
    ++stats_.system_allocations;
    return HandOut(block, bytes);
  }

  // A new block can do the work of a somewhat smaller idle one. Without this,
  // a result that keeps growing would leave a block behind in every class.
  void DiscardSuperseded(int size_class) {
    Discards discards;
    const MutexLock lock(mutex_);
    const int least =
        std::max(size_class - kClassesPerDoubling + 1, ClassOf(kMappedBytes));
    for (int c = size_class - 1; c >= least; --c) {
      if (Block* block = by_class_[c].oldest) {
        RemoveIdle(block);
        discards.Add(block);
        return;
      }
    }
  }

  void DiscardAllIdle() {
    Discards discards;
    const MutexLock lock(mutex_);
    TrimTo(0, discards);
  }

  Block* HandOut(Block* block, int64_t bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    block->bytes = bytes;
    ++stats_.allocations;
    stats_.bytes_in_use += bytes;
    stats_.peak_bytes_in_use =
        std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
    return block;
  }

  void RemoveIdle(Block* block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    by_class_[block->size_class].Remove(block);
    by_age_.Remove(block);
    stats_.idle_bytes -= block->capacity;
  }

  void TrimTo(int64_t idle_bytes, Discards& discards)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (stats_.idle_bytes > idle_bytes) {
      Block* block = by_age_.oldest;
      RemoveIdle(block);
      discards.Add(block);
    }
  }

  bool IsFinished() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return closed_ && stats_.bytes_in_use == 0;
  }

  absl::Mutex mutex_;
  int64_t max_idle_bytes_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  HostMemoryStats stats_ ABSL_GUARDED_BY(mutex_);
  BlockList<&Block::by_age> by_age_ ABSL_GUARDED_BY(mutex_);
  std::array<BlockList<&Block::by_class>, kNumClasses> by_class_
      ABSL_GUARDED_BY(mutex_);
};

namespace {

// Puts a shared_ptr's control block into the header. Freeing the control block
// is the last thing that a shared_ptr does, so that returns the block.
template <typename T>
struct HeaderAllocator {
  using value_type = T;

  explicit HeaderAllocator(Block* owner) : block(owner) {}
  template <typename U>
  // NOLINTNEXTLINE(google-explicit-constructor): allocators must convert.
  HeaderAllocator(const HeaderAllocator<U>& other) : block(other.block) {}

  T* allocate(size_t /*count*/) {
    static_assert(sizeof(T) <= sizeof(Block::control));
    return reinterpret_cast<T*>(block->control);
  }
  void deallocate(T* /*control*/, size_t /*count*/) {
    block->pool->Return(block);
  }

  friend bool operator==(HeaderAllocator, HeaderAllocator) = default;

  Block* block;
};

}  // namespace

HostPool::HostPool(int64_t max_idle_bytes)
    : state_(new State(max_idle_bytes)) {}

HostPool::~HostPool() { state_->Close(); }

absl::StatusOr<Buffer> HostPool::Allocate(int64_t bytes) {
  if (bytes <= 0) [[unlikely]] {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot allocate ", bytes, " bytes"));
  }
  Block* block = bytes <= kMaxBytes ? state_->Take(bytes) : nullptr;
  if (block == nullptr) [[unlikely]] {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of host memory for ", bytes, " bytes, with ",
                     stats().bytes_in_use, " in use"));
  }
  ASAN_UNPOISON_MEMORY_REGION(block->data(), bytes);
  return Buffer(
      block->data(), [](std::byte*) {}, HeaderAllocator<std::byte>(block));
}

void HostPool::ReleaseUnusedMemory() { state_->ReleaseUnusedMemory(); }

HostMemoryStats HostPool::stats() const { return state_->stats(); }

}  // namespace treecomm::internal
