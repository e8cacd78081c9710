#include "treecomm/backends/shm/meeting.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/p2p/closing.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"

// A guest sends a Greeting. The three further messages are statuses: the
// host's, with the memory; the guest's, once it has opened that; and the host's
// verdict.

namespace treecomm::internal::shm {
namespace {

// Changes with the layout of the shared memory.
constexpr int32_t kVersion = 1;
constexpr int kPollMilliseconds = 20;

struct Greeting {
  Fingerprint secret;
  int32_t version;
  int32_t index;
  int32_t size;
  int32_t unused = 0;
};

bool IsReadable(const File& socket, int milliseconds) {
  pollfd request = {socket.get(), POLLIN, 0};
  return poll(&request, 1, milliseconds) > 0;
}

absl::Status CheckGoesOn(const Meeting& meeting, absl::Span<const int> late) {
  TC_RETURN_IF_ERROR(meeting.check_cancelled());
  return meeting.deadline.Passed() ? p2p::WaitedTooLong(meeting.deadline, late)
                                   : absl::OkStatus();
}

absl::Status WentAway(absl::Span<const int> ranks) {
  return absl::AbortedError(
      absl::StrCat(RankList(ranks), " went away while the ranks met"));
}

// A peer that has gone is noticed by the next read.
void SendStatus(const File& socket, const absl::Status& status,
                const File& attached = File()) {
  std::string packet(1, static_cast<char>(status.code()));
  packet += status.message().substr(0, p2p::kMaxCauseBytes);
  if (!SendPacket(socket, packet.data(), packet.size(), attached).ok() &&
      attached.is_open()) {
    SendStatus(socket, absl::UnavailableError("cannot pass shared memory on"));
  }
}

absl::Status ReceiveStatus(const File& socket, int rank, const Meeting& meeting,
                           File& attached) {
  while (!IsReadable(socket, kPollMilliseconds)) {
    TC_RETURN_IF_ERROR(CheckGoesOn(meeting, {rank}));
  }
  char packet[1 + p2p::kMaxCauseBytes];
  TC_ASSIGN_OR_RETURN(const size_t length,
                      ReceivePacket(socket, packet, sizeof(packet), attached));
  if (length == 0) return WentAway({rank});
  return {static_cast<absl::StatusCode>(packet[0]), {packet + 1, length - 1}};
}

absl::StatusOr<std::shared_ptr<Node>> OpenNode(absl::StatusOr<File> memory,
                                               const Meeting& meeting) {
  absl::StatusOr<std::shared_ptr<Node>> node =
      !memory.ok() ? memory.status()
                   : Node::Open(*std::move(memory), meeting.index,
                                static_cast<int>(meeting.ranks.size()));
  if (node.ok()) return node;
  return absl::UnavailableError(absl::StrCat(
      "on rank ", meeting.ranks[meeting.index], ", ", node.status().message()));
}

// The host's side.
class Guests {
 public:
  explicit Guests(const Meeting& meeting)
      : meeting_(meeting), sockets_(meeting.ranks.size()) {}

  absl::Status Admit(const File& listener) {
    while (true) {
      TC_ASSIGN_OR_RETURN(File caller, Accept(listener));
      const bool is_idle = !caller.is_open();
      if (!is_idle && PeerIsSameUser(caller)) {
        callers_.push_back(std::move(caller));
      }
      for (File& socket : callers_) TC_RETURN_IF_ERROR(Greet(socket));
      std::erase_if(callers_, [](const File& one) { return !one.is_open(); });
      std::vector<int> late;
      for (size_t i = 1; i < sockets_.size(); ++i) {
        if (!sockets_[i].is_open()) late.push_back(meeting_.ranks[i]);
      }
      if (late.empty()) return absl::OkStatus();
      if (meeting_.all_have_connected && is_idle && callers_.empty()) {
        return WentAway(late);
      }
      TC_RETURN_IF_ERROR(CheckGoesOn(meeting_, late));
      if (is_idle)
        IsReadable(listener, callers_.empty() ? kPollMilliseconds : 1);
    }
  }

  absl::StatusOr<std::shared_ptr<Node>> ShareMemory() {
    absl::StatusOr<File> memory = CreateMemoryFile();
    for (size_t i = 1; i < sockets_.size() && memory.ok(); ++i) {
      SendStatus(sockets_[i], absl::OkStatus(), *memory);
    }
    TC_ASSIGN_OR_RETURN(std::shared_ptr<Node> node,
                        OpenNode(std::move(memory), meeting_));
    for (size_t i = 1; i < sockets_.size(); ++i) {
      File none;
      TC_RETURN_IF_ERROR(
          ReceiveStatus(sockets_[i], meeting_.ranks[i], meeting_, none));
    }
    return node;
  }

  void Tell(const absl::Status& verdict) const {
    for (const File& socket : sockets_) {
      if (socket.is_open()) SendStatus(socket, verdict);
    }
  }

 private:
  // Takes `caller`, once it has spoken. A stranger is just dropped.
  absl::Status Greet(File& caller) {
    if (!IsReadable(caller, 0)) return absl::OkStatus();
    File socket = std::exchange(caller, File());
    Greeting greeting = {};
    File none;
    const size_t length =
        ReceivePacket(socket, &greeting, sizeof(greeting), none).value_or(0);
    if (length < sizeof(greeting) ||
        greeting.secret != meeting_.invitation.secret) {
      return absl::OkStatus();
    }
    absl::Status status = Check(greeting);
    if (status.ok()) {
      sockets_[greeting.index] = std::move(socket);
    } else {
      SendStatus(socket, status);
    }
    return status;
  }

  absl::Status Check(const Greeting& greeting) const {
    if (greeting.version != kVersion) {
      return absl::FailedPreconditionError(
          "the ranks have different versions of treecomm");
    }
    if (greeting.size != std::ssize(sockets_) || greeting.index < 1 ||
        greeting.index >= greeting.size) {
      return absl::FailedPreconditionError(absl::StrCat(
          "rank ", meeting_.ranks[0], " expects ", sockets_.size(),
          " ranks, and rank ", greeting.index, " expects ", greeting.size));
    }
    if (sockets_[greeting.index].is_open()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "two processes are rank ", meeting_.ranks[greeting.index]));
    }
    return absl::OkStatus();
  }

  const Meeting& meeting_;
  std::vector<File> callers_;  // That have not spoken yet.
  std::vector<File> sockets_;  // By index.
};

}  // namespace

std::string Invitation::SocketName() const {
  return absl::StrCat("treecomm-", absl::Hex(name.high, absl::kZeroPad16),
                      absl::Hex(name.low, absl::kZeroPad16));
}

absl::StatusOr<std::shared_ptr<Node>> Host(File listener,
                                           const Meeting& meeting) {
  Guests guests(meeting);
  const absl::Status admitted = guests.Admit(File(std::move(listener)));
  // The name is free again before any rank can return and use it anew.
  absl::StatusOr<std::shared_ptr<Node>> node =
      admitted.ok() ? guests.ShareMemory() : admitted;
  guests.Tell(node.status());
  return node;
}

absl::StatusOr<std::shared_ptr<Node>> Visit(const File& socket,
                                            const Meeting& meeting) {
  const int host = meeting.ranks[0];
  if (!PeerIsSameUser(socket)) {
    return absl::UnavailableError(absl::StrCat(
        "another user listens at @", meeting.invitation.SocketName()));
  }
  const Greeting greeting = {meeting.invitation.secret, kVersion, meeting.index,
                             static_cast<int32_t>(meeting.ranks.size())};
  SendPacket(socket, &greeting, sizeof(greeting)).IgnoreError();
  File memory;
  TC_RETURN_IF_ERROR(ReceiveStatus(socket, host, meeting, memory));
  absl::StatusOr<std::shared_ptr<Node>> node =
      memory.is_open()
          ? OpenNode(std::move(memory), meeting)
          : OpenNode(SystemError("receive shared memory", EMFILE), meeting);
  SendStatus(socket, node.status());
  File none;
  TC_RETURN_IF_ERROR(ReceiveStatus(socket, host, meeting, none));
  return node;
}

}  // namespace treecomm::internal::shm
