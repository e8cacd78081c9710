#include "treecomm/backends/shm/linux.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <ctime>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"

#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>
#endif

namespace treecomm::internal::shm {

File::~File() {
  if (is_open()) close(descriptor_);
}

absl::Status SystemError(std::string_view what, int number) {
  return absl::UnavailableError(
      absl::ErrnoToStatus(number, absl::StrCat("cannot ", what)).message());
}

#ifdef __linux__

namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

absl::StatusOr<File> Opened(int descriptor, std::string_view what) {
  if (descriptor < 0) return SystemError(what, errno);
  return File(descriptor);
}

absl::StatusOr<File> CreateSocket() {
  return Opened(socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0),
                "open a socket");
}

// A name that starts with a zero byte is in no folder.
struct SocketAddress {
  explicit SocketAddress(std::string_view name)
      : size(offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1)) {}
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&address);
  }

  sockaddr_un address = {.sun_family = AF_UNIX};
  socklen_t size;
};

// A message with room for one descriptor.
struct Packet {
  Packet(void* data, size_t bytes) : part{data, bytes} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof(control);
  }

  iovec part;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {};
};

}  // namespace

absl::StatusOr<File> CreateMemoryFile() {
  TC_ASSIGN_OR_RETURN(
      File file,
      Opened(static_cast<int>(syscall(SYS_memfd_create, "treecomm",
                                      MFD_CLOEXEC | MFD_ALLOW_SEALING)),
             "create shared memory"));
  // Passing this limit would raise a signal.
  rlimit limit = {};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (limit.rlim_cur < kMemoryFileBytes) {
    return absl::UnavailableError(
        "shared memory needs `ulimit -f unlimited`, for a sparse file");
  }
  if (ftruncate(file.get(), kMemoryFileBytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    return SystemError("size shared memory", errno);
  }
  return file;
}

void DiscardPages(const File& memory, int64_t offset, int64_t bytes) {
  // If it fails, the pages go with the file.
  [[maybe_unused]] const int result = fallocate(
      memory.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
}

absl::StatusOr<File> Listen(std::string_view name) {
  TC_ASSIGN_OR_RETURN(File socket, CreateSocket());
  const SocketAddress address(name);
  if (bind(socket.get(), address.get(), address.size) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0) {
    const int number = errno;
    return SystemError(absl::StrCat("listen at @", name), number);
  }
  return socket;
}

absl::StatusOr<File> Connect(std::string_view name) {
  TC_ASSIGN_OR_RETURN(File socket, CreateSocket());
  const SocketAddress address(name);
  if (connect(socket.get(), address.get(), address.size) == 0) return socket;
  const int number = errno;
  if (number == ECONNREFUSED || number == EAGAIN)
    return absl::NotFoundError("");
  return SystemError(absl::StrCat("connect to @", name), number);
}

absl::StatusOr<File> Accept(const File& listener) {
  const int socket = accept4(listener.get(), nullptr, nullptr, kSocketFlags);
  if (socket < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return File();
  return Opened(socket, "accept a connection");
}

bool PeerIsSameUser(const File& socket) {
  ucred peer = {};
  socklen_t size = sizeof(peer);
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

absl::Status SendPacket(const File& socket, const void* data, size_t bytes,
                        const File& attached) {
  Packet packet(const_cast<void*>(data), bytes);
  cmsghdr* const control = CMSG_FIRSTHDR(&packet.header);
  const int descriptor = attached.get();
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof(descriptor));
  std::memcpy(CMSG_DATA(control), &descriptor, sizeof(descriptor));
  if (!attached.is_open()) packet.header.msg_controllen = 0;
  if (sendmsg(socket.get(), &packet.header, MSG_NOSIGNAL) < 0) {
    return SystemError("write to a socket", errno);
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> ReceivePacket(const File& socket, void* data,
                                     size_t bytes, File& attached) {
  Packet packet(data, bytes);
  ssize_t length = recvmsg(socket.get(), &packet.header, MSG_CMSG_CLOEXEC);
  // A peer that left a message unread says so once, ahead of its last ones.
  if (length < 0 && errno == ECONNRESET) {
    length = recvmsg(socket.get(), &packet.header, MSG_CMSG_CLOEXEC);
  }
  if (length < 0) return SystemError("read from a socket", errno);
  const cmsghdr* const control = CMSG_FIRSTHDR(&packet.header);
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(control), sizeof(descriptor));
    attached = File(descriptor);
  }
  return static_cast<size_t>(length);
}

absl::Status InitRobustMutex(pthread_mutex_t& mutex) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  const int error = pthread_mutex_init(&mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  return error == 0 ? absl::OkStatus()
                    : SystemError("create a robust mutex", error);
}

bool IsHeld(pthread_mutex_t& robust_mutex) {
  const int error = pthread_mutex_trylock(&robust_mutex);
  if (error == EOWNERDEAD) pthread_mutex_consistent(&robust_mutex);
  if (error == EOWNERDEAD || error == 0) pthread_mutex_unlock(&robust_mutex);
  return error == EBUSY;
}

void FutexWait(std::atomic<uint32_t>& word, uint32_t expected,
               std::chrono::nanoseconds timeout) {
  constexpr int64_t kSecond = 1'000'000'000;
  const timespec time = {timeout.count() / kSecond, timeout.count() % kSecond};
  syscall(SYS_futex, &word, FUTEX_WAIT, expected, &time, nullptr, 0);
}

void FutexWake(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

#else

namespace {

absl::Status NeedsLinux() {
  return absl::UnavailableError("treecomm's shared memory needs Linux");
}

}  // namespace

absl::StatusOr<File> CreateMemoryFile() { return NeedsLinux(); }
void DiscardPages(const File&, int64_t, int64_t) {}
absl::StatusOr<File> Listen(std::string_view) { return NeedsLinux(); }
absl::StatusOr<File> Connect(std::string_view) { return NeedsLinux(); }
absl::StatusOr<File> Accept(const File&) { return NeedsLinux(); }
bool PeerIsSameUser(const File&) { return false; }
absl::Status SendPacket(const File&, const void*, size_t, const File&) {
  return NeedsLinux();
}
absl::StatusOr<size_t> ReceivePacket(const File&, void*, size_t, File&) {
  return NeedsLinux();
}
absl::Status InitRobustMutex(pthread_mutex_t&) { return NeedsLinux(); }
bool IsHeld(pthread_mutex_t&) { return false; }
void FutexWait(std::atomic<uint32_t>&, uint32_t, std::chrono::nanoseconds) {}
void FutexWake(std::atomic<uint32_t>&) {}

#endif

}  // namespace treecomm::internal::shm
