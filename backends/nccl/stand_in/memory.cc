#include "treecomm/backends/nccl/stand_in/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <new>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

constexpr int64_t kAddressBytes = int64_t{32} << 30;
// Addresses are aligned as CUDA's are, and no better.
constexpr int64_t kAlignment = 256;
constexpr size_t kAccessesKept = 32;

// Only reserves addresses: any access to them faults.
std::byte* DeviceAddresses() {
  static void* const start =
      mmap(nullptr, kAddressBytes, PROT_NONE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start);
}

bool IsDeviceAddress(const std::byte* address) {
  return reinterpret_cast<uintptr_t>(address) -
             reinterpret_cast<uintptr_t>(DeviceAddresses()) <
         uintptr_t{kAddressBytes};
}

}  // namespace

void VectorClock::Advance(size_t stream, uint64_t tick) {
  if (stream >= ticks_.size()) ticks_.resize(stream + 1);
  ticks_[stream] = std::max(ticks_[stream], tick);
}

void VectorClock::Join(const VectorClock& other) {
  for (size_t stream = other.ticks_.size(); stream-- > 0;) {
    Advance(stream, other.ticks_[stream]);
  }
}

std::string_view AccessLog::Add(const Actor& actor, int64_t begin, int64_t end,
                                bool write) {
  for (const Access& old : accesses_) {
    if ((write || old.write) && old.begin < end && begin < old.end &&
        old.tick > actor.clock.of(old.stream)) {
      return old.name;
    }
  }
  std::erase_if(accesses_, [&](const Access& old) {
    return begin <= old.begin && old.end <= end && (write || !old.write) &&
           old.tick <= actor.clock.of(old.stream);
  });
  if (accesses_.size() == kAccessesKept) accesses_.erase(accesses_.begin());
  accesses_.push_back({actor.stream, actor.clock.of(actor.stream), actor.name,
                       begin, end, write});
  return {};
}

// Addresses are reused as late as possible, so that a stale one is noticed.
std::byte* Memory::NextDeviceAddress(int64_t bytes) {
  std::byte* const start = DeviceAddresses();
  for (int laps = 0; start != nullptr && laps < 2;) {
    const int64_t offset = (cursor_ / (2 * kAlignment) * 2 + 3) * kAlignment;
    cursor_ = offset + bytes;
    if (cursor_ >= kAddressBytes) {
      cursor_ = 0;
      ++laps;
      continue;
    }
    const auto after = allocations_.upper_bound(start + cursor_);
    if (after == allocations_.begin()) return start + offset;
    const Allocation& before = std::prev(after)->second;
    if (before.address + before.bytes < start + offset) return start + offset;
    cursor_ = before.address + before.bytes - start;
  }
  return nullptr;
}

absl::StatusOr<std::byte*> Memory::Allocate(int gpu, int64_t bytes) {
  Allocation allocation = {.bytes = bytes, .gpu = gpu};
  if (bytes <= bytes_per_gpu_ - bytes_in_use_[gpu]) {
    allocation.storage.reset(new (std::nothrow) std::byte[bytes]);
  }
  if (allocation.storage != nullptr) {
    allocation.address =
        gpu == kPinned ? allocation.storage.get() : NextDeviceAddress(bytes);
  }
  std::byte* const address = allocation.address;
  if (address == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of memory for ", bytes, " bytes"));
  }
  std::memset(allocation.storage.get(), kPoison, bytes);
  bytes_in_use_[gpu] += bytes;
  allocations_.emplace(address, std::move(allocation));
  return address;
}

void Memory::Free(const Allocation& allocation) {
  bytes_in_use_[allocation.gpu] -= allocation.bytes;
  allocations_.erase(allocations_.find(allocation.address));
}

absl::StatusOr<Allocation*> Memory::Find(std::string_view user, int gpu,
                                         const std::byte* address,
                                         int64_t bytes) {
  const auto after = allocations_.upper_bound(address);
  Allocation* found =
      after == allocations_.begin() ? nullptr : &std::prev(after)->second;
  if (found != nullptr && found->gpu == gpu && found->Holds(address, bytes)) {
    return found;
  }
  std::string problem;
  if (found == nullptr || !found->Holds(address, 0)) {
    problem = IsDeviceAddress(address)
                  ? "uses device memory that was freed or never allocated"
                  : "uses host memory that is pageable or was freed";
  } else if (found->gpu == gpu) {
    problem = absl::StrCat("overruns an allocation of ", found->bytes,
                           " bytes, with ", bytes, " at offset ",
                           address - found->address);
  } else if (found->gpu == kPinned) {
    problem = "uses pinned memory as device memory";
  } else {
    problem = absl::StrCat("wrongly uses the memory of GPU ", found->gpu);
  }
  return absl::InternalError(absl::StrCat(user, " ", problem));
}

absl::StatusOr<std::byte*> Memory::Access(const Actor& actor,
                                          const std::byte* address,
                                          int64_t bytes, bool write,
                                          bool pinned) {
  TC_ASSIGN_OR_RETURN(
      Allocation * allocation,
      Find(actor.name, pinned ? kPinned : actor.gpu, address, bytes));
  const int64_t offset = address - allocation->address;
  const std::string_view other =
      allocation->log.Add(actor, offset, offset + bytes, write);
  if (other.empty()) return allocation->storage.get() + offset;
  return absl::InternalError(absl::StrCat(
      actor.name, " and ", other, " use the same memory on two ",
      "streams of GPU ", actor.gpu, ", with no wait between them"));
}

}  // namespace treecomm::internal::gpu
