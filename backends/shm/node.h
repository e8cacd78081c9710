// One rank's hold on the memory that the ranks of a machine share. Its first
// communicator opens it, and all that are split from that one use it too.
//
// The memory is one sparse file. It starts with an entry for each rank, and
// then has a region for every channel that could ever be made. Zeros are a
// region's initial state, so a split needs no further meeting.

#ifndef TREECOMM_BACKENDS_SHM_NODE_H_
#define TREECOMM_BACKENDS_SHM_NODE_H_

#include <pthread.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "treecomm/backends/shm/linux.h"

namespace treecomm::internal::shm {

inline constexpr int kMaxRanks = 1024;

// The most that the region of a channel of `ranks` ranks may take.
constexpr int64_t MaxRegionBytes(int ranks) {
  return int64_t{ranks} * 4608 << 10;
}

// Thread-safe. Ranks have the indices 0 to size() - 1 here.
class Node : public std::enable_shared_from_this<Node> {
 public:
  // `memory` is from CreateMemoryFile.
  static absl::StatusOr<std::shared_ptr<Node>> Open(File memory, int index,
                                                    int size);
  Node(File memory, int index, int size);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  int index() const { return index_; }
  int size() const { return size_; }

  // These two once every rank has opened it. A rank is alive until it destroys
  // its Node or its process ends. A stopped process is alive.
  bool IsAlive(int index) const;
  // Whether more ranks run on this one's cores than there are cores.
  bool IsOversubscribed() const;

  // The region that the rank at `owner` names with `id`. Each of its `users`
  // maps it once, and the last to drop it gives its pages back.
  absl::StatusOr<std::shared_ptr<std::byte>> MapRegion(int owner, int32_t id,
                                                       int64_t bytes,
                                                       int users);

 private:
  struct Entry;

  absl::StatusOr<std::byte*> Map(int64_t offset, int64_t bytes) const;
  absl::Status Enter();

  const File memory_;
  const int index_;
  const int size_;
  Entry* entries_ = nullptr;

  // The thread that holds this rank's mutex.
  pthread_t keeper_ = {};
  bool has_keeper_ = false;
  absl::Notification locked_;
  absl::Notification leaving_;
};

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_NODE_H_
