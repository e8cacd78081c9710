#include "treecomm/backends/mpi/transport.h"

#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "treecomm/backends/mpi/channel.h"
#include "treecomm/backends/mpi/group.h"
#include "treecomm/backends/mpi/process.h"
#include "treecomm/backends/mpi/router.h"
#include "treecomm/backends/mpi/slots.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::mpi {
namespace {

// The cores that this process may run on.
struct Cores {
  uint64_t name;  // Equal for processes that compete for them.
  int count;
};

Cores FindCores() {
  char host[MPI_MAX_PROCESSOR_NAME];
  int length = 0;
  MPI_Get_processor_name(host, &length);
  std::string name(host, length);
  int count = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  if (cpu_set_t set = {}; sched_getaffinity(0, sizeof(set), &set) == 0) {
    name.append(reinterpret_cast<const char*>(&set), sizeof(set));
    count = CPU_COUNT(&set);
  }
#endif
  return {std::hash<std::string>()(name), count};
}

absl::Status Destroyed() {
  return absl::AbortedError("the communicator was destroyed");
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(std::shared_ptr<Group> group, const Tuning& tuning)
      : group_(std::move(group)),
        tuning_(tuning),
        slots_(*group_, tuning),
        router_(group_->rank(), group_->size(), tuning) {}

  ~MpiTransport() override {
    group_->Leave(Destroyed());
    Abandon(slots_.memory());
  }

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }
  int world_rank() const override { return group_->address().rank; }
  TransportTraits traits() const override {
    return {.name = "mpi", .direct_bytes = tuning_.direct_bytes};
  }

  absl::Status ExchangeSlots(const CallInfo& call, Bytes mine, size_t capacity,
                             absl::Span<Bytes> all) override {
    return slots_.Exchange(call.deadline, mine, capacity, all);
  }

  absl::Status ExchangeOnHost(const CallInfo& call,
                              absl::Span<const Transfer> batch) override {
    return group_->Call([&] {
      TC_RETURN_IF_ERROR(router_.Route(batch));
      for (const Wave& wave : router_.waves()) {
        TC_RETURN_IF_ERROR(Run(wave, call.deadline));
      }
      return absl::OkStatus();
    });
  }

  absl::Status Enqueue(const CallInfo& call,
                       absl::Span<const Transfer> batch) override {
    return ExchangeOnHost(call, batch);
  }

  absl::Status Synchronize(const CallInfo&) override {
    return group_->Call([] { return absl::OkStatus(); });
  }

  absl::StatusOr<std::unique_ptr<Transport>> Split(
      const CallInfo& call, absl::Span<const int> members) override {
    TC_RETURN_IF_ERROR(Synchronize(call));
    Channel& channel = *group_->channel();
    TC_ASSIGN_OR_RETURN(std::shared_ptr<Group> child,
                        Group::Create(group_->channel()));
    absl::Cleanup unless_used = [&] { child->Leave(Destroyed()); };
    TC_ASSIGN_OR_RETURN(const std::vector<Address> all,
                        GatherValues(call.deadline, child->address()));
    if (size() == channel.size()) channel.ForgetSilentRanks();
    if (members.empty()) return std::unique_ptr<Transport>();

    std::vector<Address> addresses;
    for (int member : members) addresses.push_back(all[member]);
    child->SetMembers(std::move(addresses));
    std::move(unless_used).Cancel();
    return std::make_unique<MpiTransport>(std::move(child), tuning_);
  }

  void Abort(const absl::Status& reason) override { group_->Abort(reason); }

  void Abandon(std::shared_ptr<const void> memory) override {
    group_->channel()->Keep(group_->address().id, std::move(memory));
  }

  // Every rank's `value`, in rank order.
  template <typename T>
  absl::StatusOr<std::vector<T>> GatherValues(const Deadline& deadline,
                                              const T& value) {
    constexpr size_t kCapacity = 16;
    static_assert(sizeof(T) <= kCapacity);
    std::vector<Bytes> slots(size());
    TC_RETURN_IF_ERROR(slots_.Exchange(
        deadline, Bytes(reinterpret_cast<const std::byte*>(&value), sizeof(T)),
        kCapacity, absl::MakeSpan(slots)));
    std::vector<T> values(size());
    for (int rank = 0; rank < size(); ++rank) {
      if (slots[rank].size() != sizeof(T)) {
        return absl::AbortedError(
            absl::StrCat("rank ", rank, " is in another call"));
      }
      std::memcpy(&values[rank], slots[rank].data(), sizeof(T));
    }
    return values;
  }

 private:
  absl::Status Run(const Wave& wave, const Deadline& deadline) {
    for (const Message& message : wave.receives) {
      group_->Receive(message.peer, message.lane, message.dst, message.bytes);
    }
    for (const Message& message : wave.sends) {
      group_->Send(message.peer, message.lane, message.src, message.bytes);
    }
    for (const Message& message : wave.relays) {
      if (message.after != Message::kNone) {
        TC_RETURN_IF_ERROR(group_->WaitFor(message.after, deadline));
      }
      group_->Send(message.peer, message.lane, message.src, message.bytes);
    }
    return group_->WaitForAll(deadline);
  }

  const std::shared_ptr<Group> group_;
  const Tuning tuning_;
  Slots slots_;
  Router router_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> CreateTransport(
    MPI_Comm comm, absl::Duration timeout, const Tuning& tuning) {
  if (timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the timeout must be positive, not ", absl::FormatDuration(timeout)));
  }
  const Deadline deadline = Deadline::After(timeout);
  TC_ASSIGN_OR_RETURN(const std::shared_ptr<Channel> channel,
                      OpenChannel(comm, deadline));
  TC_ASSIGN_OR_RETURN(std::shared_ptr<Group> group, Group::Create(channel));
  std::vector<Address> members(channel->size());
  for (int rank = 0; rank < channel->size(); ++rank) {
    members[rank] = {rank, Channel::kFirstId};
  }
  group->SetMembers(std::move(members));
  auto transport = std::make_unique<MpiTransport>(std::move(group), tuning);

  const Cores cores = FindCores();
  TC_ASSIGN_OR_RETURN(const std::vector<uint64_t> names,
                      transport->GatherValues(deadline, cores.name));
  channel->set_crowded(std::ranges::count(names, cores.name) > cores.count);
  return transport;
}

}  // namespace treecomm::internal::mpi
