#include "treecomm/backends/shm/node.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

#include "absl/status/status.h"
#include "treecomm/backends/host/system.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::shm {

// A thread of the rank holds `life`. The system unlocks that as soon as the
// process is killed, whereas it closes sockets and pidfds only after it has
// freed the process's memory, which takes long for a large one. Nor does a
// forked child inherit it.
struct alignas(128) Node::Entry {
  pthread_mutex_t life;
  Cores cores;
};

namespace {

constexpr int64_t kMaxPageBytes = 64 << 10;
constexpr int64_t kEntriesBytes = int64_t{128} * kMaxRanks;

}  // namespace

absl::StatusOr<std::shared_ptr<Node>> Node::Open(File memory, int index,
                                                 int size) {
  auto node = std::make_shared<Node>(std::move(memory), index, size);
  TC_RETURN_IF_ERROR(node->Enter());
  return node;
}

Node::Node(File memory, int index, int size)
    : memory_(std::move(memory)), index_(index), size_(size) {}

Node::~Node() {
  leaving_.Notify();
  if (has_keeper_) pthread_join(keeper_, nullptr);
  if (entries_ != nullptr) munmap(entries_, kEntriesBytes);
}

absl::StatusOr<std::byte*> Node::Map(int64_t offset, int64_t bytes) const {
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                           memory_.get(), offset);
  if (start == MAP_FAILED) return SystemError("map shared memory", errno);
  return static_cast<std::byte*>(start);
}

absl::Status Node::Enter() {
  static_assert(sizeof(Entry) * kMaxRanks == kEntriesBytes);
  TC_ASSIGN_OR_RETURN(std::byte* const start, Map(0, kEntriesBytes));
  entries_ = reinterpret_cast<Entry*>(start);
  entries_[index_].cores = UsableCores();
  TC_RETURN_IF_ERROR(InitRobustMutex(entries_[index_].life));
  const auto keep = [](void* argument) -> void* {
    Node& node = *static_cast<Node*>(argument);
    pthread_mutex_lock(&node.entries_[node.index_].life);
    node.locked_.Notify();
    node.leaving_.WaitForNotification();
    pthread_mutex_unlock(&node.entries_[node.index_].life);
    return nullptr;
  };
  if (const int error = pthread_create(&keeper_, nullptr, keep, this)) {
    return SystemError("start a thread", error);
  }
  has_keeper_ = true;
  locked_.WaitForNotification();
  return absl::OkStatus();
}

bool Node::IsAlive(int index) const { return IsHeld(entries_[index].life); }

bool Node::IsOversubscribed() const {
  const Cores mine = entries_[index_].cores;
  return std::count_if(entries_, entries_ + size_, [&](const Entry& entry) {
           return entry.cores.name == mine.name;
         }) > mine.count;
}

absl::StatusOr<std::shared_ptr<std::byte>> Node::MapRegion(int owner,
                                                           int32_t id,
                                                           int64_t bytes,
                                                           int users) {
  // A last page counts the users that have dropped the region.
  const int64_t count_at = AlignUp(bytes, kMaxPageBytes);
  const int64_t length = count_at + kMaxPageBytes;
  const int64_t stride = MaxRegionBytes(size_) + kMaxPageBytes;
  const int64_t number = int64_t{id} * size_ + owner;
  if (id < 0 || number + 2 > kMemoryFileBytes / stride) {
    return absl::ResourceExhaustedError("too many communicators were split");
  }
  const int64_t offset = kEntriesBytes + number * stride;
  TC_ASSIGN_OR_RETURN(std::byte* const start, Map(offset, length));
  return std::shared_ptr<std::byte>(
      start, [=, self = shared_from_this()](std::byte* region) {
        auto* dropped = reinterpret_cast<std::atomic<int>*>(region + count_at);
        const bool is_last = dropped->fetch_add(1) + 1 == users;
        munmap(region, length);
        if (is_last) DiscardPages(self->memory_, offset, length);
      });
}

}  // namespace treecomm::internal::shm
