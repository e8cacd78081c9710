#include "treecomm/tests/heap.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

// Just before the memory that a caller gets.
struct Header {
  void* block;
  size_t bytes;
};

thread_local int64_t allocations = 0;
std::atomic<size_t> live_bytes = 0;

}  // namespace

int64_t treecomm::HeapAllocations() { return allocations; }

int64_t treecomm::LiveHeapBytes() { return static_cast<int64_t>(live_bytes); }

// The array and nothrow forms call these.
[[gnu::noinline]] void* operator new(size_t bytes, std::align_val_t alignment) {
  const size_t step = std::max(static_cast<size_t>(alignment), sizeof(Header));
  void* block = std::aligned_alloc(step, (bytes / step + 2) * step);
  if (block == nullptr) throw std::bad_alloc();
  ++allocations;
  live_bytes += bytes;
  void* memory = static_cast<char*>(block) + step;
  static_cast<Header*>(memory)[-1] = {block, bytes};
  return memory;
}
[[gnu::noinline]] void* operator new(size_t bytes) {
  return operator new(bytes, std::align_val_t{alignof(std::max_align_t)});
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  if (memory == nullptr) return;
  const Header header = static_cast<Header*>(memory)[-1];
  live_bytes -= header.bytes;
  std::free(header.block);
}
void operator delete(void* memory, size_t) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t) noexcept {
  operator delete(memory);
}
void operator delete(void* memory, size_t, std::align_val_t) noexcept {
  operator delete(memory);
}
