#include "treecomm/backends/shm/neighbours.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "treecomm/backends/p2p/slot_exchange.h"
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

absl::StatusOr<Neighbours> Meet(p2p::Channel& channel,
                                absl::Span<const int32_t> hosts,
                                const Invitation& invitation, File socket,
                                const Deadline& deadline) {
  std::vector<int> ranks;
  std::vector<Endpoint::Member> members;
  int index = 0;
  for (int rank = 0; rank < channel.size(); ++rank) {
    if (hosts[rank] != hosts[channel.rank()]) continue;
    members.push_back({rank, static_cast<int>(ranks.size())});
    if (rank == channel.rank()) index = members.back().node_index;
    ranks.push_back(rank);
  }
  Neighbours found = {.nodes = {hosts.begin(), hosts.end()}};
  if (ranks.size() == 1) return found;
  if (ranks.size() > kMaxRanks) {
    return absl::UnavailableError(
        absl::StrCat("a machine has more than ", kMaxRanks, " ranks"));
  }
  const auto check_open = [&] {
    return channel.Call([] { return absl::OkStatus(); });
  };
  const Meeting meeting = {invitation, ranks,      index,
                           deadline,   check_open, /*all_have_connected=*/true};
  TC_ASSIGN_OR_RETURN(found.node, index == 0 ? Host(std::move(socket), meeting)
                                             : Visit(socket, meeting));
  TC_ASSIGN_OR_RETURN(found.endpoint,
                      Endpoint::Open(found.node, std::move(members), 0));
  return found;
}

}  // namespace

absl::StatusOr<Neighbours> FindNeighbours(p2p::Channel& channel,
                                          std::optional<int> neighbourhood,
                                          const Deadline& deadline) {
  p2p::SlotExchange exchange(channel);
  const bool willing = neighbourhood.has_value();
  Offer mine = {};
  absl::StatusOr<File> listener = File();
  if (willing) {
    mine = {{RandomBits(), RandomBits()}, *neighbourhood, 1};
    listener = Listen(mine.invitation.SocketName());
  }
  TC_ASSIGN_OR_RETURN(const std::vector<Offer> offers,
                      exchange.GatherValues(deadline, mine));
  if (std::ranges::count(offers, 1, &Offer::is_willing) < 2)
    return Neighbours();

  const int rank = channel.rank();
  File socket;
  absl::StatusOr<int32_t> host = rank;
  if (!listener.ok()) {
    host = listener.status();
  } else if (willing) {
    host = ConnectToHost(offers, rank, socket);
  }
  TC_ASSIGN_OR_RETURN(const std::vector<int32_t> hosts,
                      exchange.GatherValues(deadline, host.value_or(kFailed)));
  if (!AreConsistent(hosts)) {
    if (std::ranges::count(hosts, kFailed) > 0) {
      return Neighbours{.failure = host.status()};
    }
    return Neighbours{.failure = absl::UnavailableError(
                          "ranks of one machine did not all reach each other")};
  }

  absl::StatusOr<Neighbours> found =
      Meet(channel, hosts, offers[*host].invitation,
           std::move(*host == rank ? *listener : socket), deadline);
  TC_ASSIGN_OR_RETURN(
      const std::vector<int32_t> outcomes,
      exchange.GatherValues(deadline, found.ok() ? int32_t{0} : kFailed));
  if (std::ranges::count(outcomes, kFailed) > 0) {
    return Neighbours{.failure = found.status()};
  }
  return found;
}

}  // namespace treecomm::internal::shm
