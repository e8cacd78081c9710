#include "treecomm/backends/shm/neighbours.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <random>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "treecomm/backends/p2p/slot_exchange.h"
#include "treecomm/backends/p2p/transport.h"
#include "treecomm/backends/shm/channel.h"
#include "treecomm/backends/shm/linux.h"
#include "treecomm/backends/shm/meeting.h"
#include "treecomm/core/base/status_macros.h"

// Every rank listens at a random name, and tells it to all. Each then connects
// to the lowest rank that it can reach, which is its host.

namespace treecomm::internal::shm {
namespace {

// In place of a host.
constexpr int32_t kFailed = -1;

struct Offer {
  Invitation invitation;
  int32_t neighbourhood;
  int32_t is_willing;
};

// The ranks that look for their neighbours, and how they talk meanwhile.
struct Group {
  using Bytes = Transport::Bytes;
  static constexpr size_t kSlotBytes = AlignUp(sizeof(Offer), 16);

  // Every rank's `value`.
  template <typename T>
  absl::StatusOr<std::vector<T>> Gather(const T& value) const {
    std::byte mine[kSlotBytes] = {};
    std::memcpy(mine, &value, sizeof(T));
    std::vector<Bytes> slots(size);
    TC_RETURN_IF_ERROR(exchange_slots(mine, absl::MakeSpan(slots)));
    std::vector<T> values(size);
    for (int peer = 0; peer < size; ++peer) {
      std::memcpy(&values[peer], slots[peer].data(),
                  std::min(sizeof(T), slots[peer].size()));
    }
    return values;
  }

  int rank;
  int size;
  Deadline deadline;
  absl::FunctionRef<absl::Status(Bytes, absl::Span<Bytes>)> exchange_slots;
  absl::FunctionRef<absl::Status()> check_open;
};

Fingerprint RandomBits() {
  std::random_device random;
  std::uniform_int_distribution<uint64_t> bits;
  return {bits(random), bits(random)};
}

// Returns `rank` if no lower one answers. Otherwise sets `socket`.
absl::StatusOr<int32_t> ConnectToHost(absl::Span<const Offer> offers, int rank,
                                      File& socket) {
  for (int host = 0; host < rank; ++host) {
    const Offer& offer = offers[host];
    if (offer.is_willing == 0 ||
        offer.neighbourhood != offers[rank].neighbourhood) {
      continue;
    }
    absl::StatusOr<File> connected = Connect(offer.invitation.SocketName());
    if (absl::IsNotFound(connected.status())) continue;
    TC_RETURN_IF_ERROR(connected.status());
    if (!PeerIsSameUser(*connected)) continue;
    socket = *std::move(connected);
    return host;
  }
  return rank;
}

// Whether each rank's host is a rank that is its own host.
bool AreConsistent(absl::Span<const int32_t> hosts) {
  for (int rank = 0; rank < std::ssize(hosts); ++rank) {
    const int32_t host = hosts[rank];
    if (host < 0 || host > rank || hosts[host] != host) return false;
  }
  return true;
}

absl::StatusOr<Neighbours> Meet(const Group& group,
                                absl::Span<const int32_t> hosts,
                                const Invitation& invitation, File socket) {
  std::vector<int> ranks;
  std::vector<Endpoint::Member> members;
  int index = 0;
  for (int rank = 0; rank < group.size; ++rank) {
    if (hosts[rank] != hosts[group.rank]) continue;
    members.push_back({rank, static_cast<int>(ranks.size())});
    if (rank == group.rank) index = members.back().node_index;
    ranks.push_back(rank);
  }
  Neighbours found = {.nodes = {hosts.begin(), hosts.end()}};
  if (ranks.size() == 1) return found;
  if (ranks.size() > kMaxRanks) {
    return absl::UnavailableError(
        absl::StrCat("a machine has more than ", kMaxRanks, " ranks"));
  }
  const Meeting meeting = {invitation,
                           ranks,
                           index,
                           group.deadline,
                           group.check_open,
                           /*all_have_connected=*/true};
  TC_ASSIGN_OR_RETURN(found.node, index == 0 ? Host(std::move(socket), meeting)
                                             : Visit(socket, meeting));
  TC_ASSIGN_OR_RETURN(found.endpoint,
                      Endpoint::Open(found.node, std::move(members), 0));
  return found;
}

absl::StatusOr<Neighbours> Find(const Group& group,
                                std::optional<int> neighbourhood) {
  const bool willing = neighbourhood.has_value();
  Offer mine = {};
  absl::StatusOr<File> listener = File();
  if (willing) {
    mine = {{RandomBits(), RandomBits()}, *neighbourhood, 1};
    listener = Listen(mine.invitation.SocketName());
  }
  TC_ASSIGN_OR_RETURN(const std::vector<Offer> offers, group.Gather(mine));
  if (std::ranges::count(offers, 1, &Offer::is_willing) < 2)
    return Neighbours();

  const int rank = group.rank;
  File socket;
  absl::StatusOr<int32_t> host = rank;
  if (!listener.ok()) {
    host = listener.status();
  } else if (willing) {
    host = ConnectToHost(offers, rank, socket);
  }
  TC_ASSIGN_OR_RETURN(const std::vector<int32_t> hosts,
                      group.Gather(host.value_or(kFailed)));
  if (!AreConsistent(hosts)) {
    if (std::ranges::count(hosts, kFailed) > 0) {
      return Neighbours{.failure = host.status()};
    }
    return Neighbours{.failure = absl::UnavailableError(
                          "ranks of one machine did not all reach each other")};
  }

  absl::StatusOr<Neighbours> found =
      Meet(group, hosts, offers[*host].invitation,
           std::move(*host == rank ? *listener : socket));
  TC_ASSIGN_OR_RETURN(const std::vector<int32_t> outcomes,
                      group.Gather(found.ok() ? int32_t{0} : kFailed));
  if (std::ranges::count(outcomes, kFailed) > 0) {
    return Neighbours{.failure = found.status()};
  }
  return found;
}

}  // namespace

absl::StatusOr<Neighbours> FindNeighbours(p2p::Channel& channel,
                                          std::optional<int> neighbourhood,
                                          const Deadline& deadline) {
  p2p::SlotExchange slots(channel);
  const auto exchange = [&](Group::Bytes mine, absl::Span<Group::Bytes> all) {
    return slots.Exchange(deadline, mine, Group::kSlotBytes, all);
  };
  const auto check_open = [&] {
    return channel.Call([] { return absl::OkStatus(); });
  };
  return Find({channel.rank(), channel.size(), deadline, exchange, check_open},
              neighbourhood);
}

absl::StatusOr<std::unique_ptr<Transport>> JoinIfAllAreNeighbours(
    Transport& other, bool willing, const CallInfo& call,
    std::vector<int>& nodes) {
  const auto exchange = [&](Group::Bytes mine, absl::Span<Group::Bytes> all) {
    return other.ExchangeSlots(call, mine, Group::kSlotBytes, all);
  };
  const auto check_open = [] { return absl::OkStatus(); };
  TC_ASSIGN_OR_RETURN(
      Neighbours found,
      Find({other.rank(), other.size(), call.deadline, exchange, check_open},
           willing ? std::optional(0) : std::nullopt));
  nodes = found.nodes;
  if (std::ranges::count(found.nodes, 0) < other.size()) return nullptr;
  return p2p::CreateTransport(
      "shm", CreateChannel(std::move(found.node), std::move(found.endpoint)));
}

}  // namespace treecomm::internal::shm
