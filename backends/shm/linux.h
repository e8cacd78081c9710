// The calls of this backend that only Linux has. Elsewhere, those that make a
// file or a socket return Unavailable, so the others are never reached.

#ifndef TREECOMM_BACKENDS_SHM_LINUX_H_
#define TREECOMM_BACKENDS_SHM_LINUX_H_

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace treecomm::internal::shm {

// Owns a file descriptor, or none.
class File {
 public:
  explicit File(int descriptor = -1) : descriptor_(descriptor) {}
  File(File&& other) noexcept : File(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  bool is_open() const { return descriptor_ >= 0; }
  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// Unavailable: "cannot <what>: <the text of the error's number>".
absl::Status SystemError(std::string_view what, int number);

// Zeros with no name, whose size cannot change. Only pages that are touched
// take memory.
inline constexpr int64_t kMemoryFileBytes = int64_t{1} << 62;
absl::StatusOr<File> CreateMemoryFile();
// Gives back the pages of a part of it.
void DiscardPages(const File& memory, int64_t offset, int64_t bytes);

// Sockets that never block, and keep the bounds of messages. Their names are in
// the network namespace, not in a folder, and vanish with them.
absl::StatusOr<File> Listen(std::string_view name);
// NotFound if nobody listens there, or has room in the queue just now.
absl::StatusOr<File> Connect(std::string_view name);
// No file if nobody is waiting.
absl::StatusOr<File> Accept(const File& listener);
bool PeerIsSameUser(const File& socket);

// A message, with a copy of `attached` if that is open.
absl::Status SendPacket(const File& socket, const void* data, size_t bytes,
                        const File& attached = File());
// The length of the next message, or zero if the peer has closed.
absl::StatusOr<size_t> ReceivePacket(const File& socket, void* data,
                                     size_t bytes, File& attached);

// A mutex between processes that the system unlocks when its thread ends.
absl::Status InitRobustMutex(pthread_mutex_t& mutex);
bool IsHeld(pthread_mutex_t& robust_mutex);

// Sleeps if `word` holds `expected`, and may return early.
void FutexWait(std::atomic<uint32_t>& word, uint32_t expected,
               std::chrono::nanoseconds timeout);
void FutexWake(std::atomic<uint32_t>& word);

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_LINUX_H_
