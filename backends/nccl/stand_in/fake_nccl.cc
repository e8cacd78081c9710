// The stand-in's NCCL on the host: the life of nonblocking communicators, and
// the groups that they launch.

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/nccl/stand_in/clique.h"
#include "treecomm/backends/nccl/stand_in/machine.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

// One ncclCommSplit of all ranks.
struct Division {
  struct Wish {
    int color;
    int key;
  };

  std::map<int, Wish> wishes;                       // By rank.
  std::map<int, std::shared_ptr<Clique>> children;  // By colour.
};

// What a handle stands for.
struct Member {
  Seat& seat() const { return clique->seats[rank]; }

  std::shared_ptr<Clique> clique;
  int rank = 0;
  int splits = 0;

  // What NCCL's thread has in progress. It returns true once it is done, and is
  // told whether to give up.
  std::function<bool(bool aborting)> job;
  uint64_t polls_left = 0;

  std::thread::id in_group_of;
  bool finalized = false;
  // Each captured group holds a reference.
  std::shared_ptr<int> graph_token = std::make_shared<int>();
};

struct OpenGroup {
  int depth = 0;
  Comm comm = nullptr;
  Stream stream = nullptr;
  std::vector<Transfer> transfers;
  absl::Status error;
};

thread_local OpenGroup open_group;

class FakeNccl final : public NcclApi {
 public:
  explicit FakeNccl(std::shared_ptr<Machine> machine)
      : machine_(std::move(machine)), m_(*machine_) {}

  absl::StatusOr<int> Load() override {
    if (m_.options.nccl_version != 0) return m_.options.nccl_version;
    return absl::UnavailableError("the stand-in has no libnccl.so.2");
  }

  absl::StatusOr<UniqueId> GetUniqueId() override {
    Machine::Call call(m_, "ncclGetUniqueId");
    TC_RETURN_IF_ERROR(call.MayFail());
    UniqueId id;
    for (std::byte& byte : id) byte = static_cast<std::byte>(1 + m_.Below(255));
    listeners_[id] = nullptr;
    return id;
  }

  absl::Status InitRank(const UniqueId& id, int rank, int size,
                        int /*max_ctas*/, Comm* comm) override {
    Machine::Call call(m_, "ncclCommInitRankConfig");
    const auto listener = listeners_.find(id);
    if (listener == listeners_.end()) {
      return absl::AbortedError("stand-in: nothing listens at this NCCL id");
    }
    if (Machine::current_gpu() < 0)
      return call.Violation("needs a current GPU");
    std::shared_ptr<Clique>& clique = listener->second;
    if (clique == nullptr && size > 0) clique = std::make_shared<Clique>(size);
    if (rank < 0 || rank >= size || std::ssize(clique->seats) != size ||
        clique->seats[rank].state != Seat::State::kEmpty) {
      return call.Violation(
          "has a rank or a size that does not fit the others");
    }
    Member& member = TakeSeat(clique, rank, Machine::current_gpu(), comm);
    Begin(member, [this, &member](bool) { return HasAssembled(member); });
    if (Vacancies(*clique) == 0) listeners_.erase(listener);
    return Latch(member, call.MayFail());
  }

  // Blocking is not modelled, so the caller asks IsReady here too.
  absl::Status InitBlockingRank(const UniqueId& id, int rank, int size,
                                Comm* comm) override {
    return InitRank(id, rank, size, 0, comm);
  }

  absl::Status Split(Comm parent, int color, int key, int /*max_ctas*/,
                     Comm* child) override {
    Machine::Call call(m_, "ncclCommSplit");
    TC_ASSIGN_OR_RETURN(Member * member, Use(call, parent));
    TC_RETURN_IF_ERROR(Latch(*member, call.MayFail()));
    if (color < 0) {
      return Latch(*member, call.Violation("has no colour, so it may crash"));
    }
    if (!member->seat().groups.empty()) {
      return Latch(*member, call.Violation("needs an idle parent"));
    }
    const std::pair number(member->clique, member->splits++);
    std::shared_ptr<Division>& slot = divisions_[number];
    if (slot == nullptr) slot = std::make_shared<Division>();
    const std::shared_ptr<Division> division = slot;
    division->wishes[member->rank] = {color, key};
    if (division->wishes.size() == member->clique->seats.size()) {
      divisions_.erase(number);
    }
    *child = nullptr;
    Begin(*member, [=, this](bool aborting) {
      return FinishSplit(*member, *division, child) || aborting;
    });
    return absl::OkStatus();
  }

  absl::StatusOr<Identity> Identify(Comm comm) override {
    Machine::Call call(m_, "ncclCommUserRank");
    TC_RETURN_IF_ERROR(call.MayFail());
    TC_ASSIGN_OR_RETURN(const Member* member, Use(call, comm));
    return Identity{member->rank,
                    static_cast<int>(member->clique->seats.size()),
                    member->seat().gpu};
  }

  absl::StatusOr<bool> IsReady(Comm comm) override {
    Machine::Call call(m_, "ncclCommGetAsyncError");
    TC_ASSIGN_OR_RETURN(Member * member, Find(call, comm));
    TC_RETURN_IF_ERROR(Latch(*member, call.MayFail()));
    if (member->polls_left > 0) {
      --member->polls_left;
      m_.Changed();
    } else if (member->job && member->seat().error.ok() && member->job(false)) {
      member->job = nullptr;
    }
    TC_RETURN_IF_ERROR(member->seat().error);
    return !member->job;
  }

  absl::Status GroupStart() override {
    TC_RETURN_IF_ERROR(Machine::Call(m_, "ncclGroupStart").MayFail());
    ++open_group.depth;
    return absl::OkStatus();
  }

  absl::Status Post(const Transfer& transfer, Comm comm,
                    Stream stream) override {
    Machine::Call call(m_, CallName(transfer));
    if (open_group.depth == 0) return call.Violation("is outside a group");
    const absl::Status status = [&] {
      TC_ASSIGN_OR_RETURN(Member * member, Use(call, comm));
      if (open_group.comm != nullptr &&
          (open_group.comm != comm || open_group.stream != stream)) {
        return call.Violation("mixes communicators or streams in a group");
      }
      open_group.comm = comm;
      open_group.stream = stream;
      open_group.transfers.push_back(transfer);
      member->in_group_of = std::this_thread::get_id();
      return call.MayFail();
    }();
    open_group.error.Update(status);
    return status;
  }

  // One bad call discards its group, and spoils the communicator.
  absl::Status GroupEnd() override {
    Machine::Call call(m_, "ncclGroupEnd");
    if (open_group.depth == 0) return call.Violation("has no group to end");
    if (--open_group.depth > 0) return absl::OkStatus();
    OpenGroup group = std::exchange(open_group, {});
    group.error.Update(call.MayFail());
    if (group.comm == nullptr) return group.error;
    TC_ASSIGN_OR_RETURN(Member * member, Find(call, group.comm));
    member->in_group_of = {};
    TC_RETURN_IF_ERROR(Latch(*member, group.error));
    return Latch(*member, Launch(call, *member, std::move(group)));
  }

  absl::Status Finalize(Comm comm) override {
    Machine::Call call(m_, "ncclCommFinalize");
    TC_ASSIGN_OR_RETURN(Member * member, Use(call, comm));
    TC_RETURN_IF_ERROR(Latch(*member, call.MayFail()));
    member->finalized = true;
    Begin(*member, [this, member](bool aborting) {
      m_.RunAll();
      return aborting || IsUnused(*member);
    });
    return absl::OkStatus();
  }

  void Destroy(Comm comm) override {
    Machine::Call call(m_, "ncclCommDestroy");
    const absl::StatusOr<Member*> member = Find(call, comm);
    if (!member.ok()) return;
    const bool finished = (*member)->finalized && !(*member)->job;
    if (!finished)
      call.Violation("comes before finalizing is done").IgnoreError();
    Remove(call, comm,
           finished ? Seat::State::kDestroyed : Seat::State::kAborted);
  }

  void Abort(Comm comm) override {
    Machine::Call call(m_, "ncclCommAbort");
    if (Find(call, comm).ok()) Remove(call, comm, Seat::State::kAborted);
  }

 private:
  static int64_t Vacancies(const Clique& clique) {
    return std::count_if(
        clique.seats.begin(), clique.seats.end(),
        [](const Seat& seat) { return seat.state == Seat::State::kEmpty; });
  }

  static bool IsUnused(const Member& member) {
    return member.seat().groups.empty() && member.graph_token.use_count() == 1;
  }

  static absl::Status Latch(Member& member, const absl::Status& status) {
    member.seat().error.Update(status);
    return status;
  }

  absl::StatusOr<Member*> Find(Machine::Call& call, Comm comm) {
    const auto found = members_.find(comm);
    if (found == members_.end()) {
      return call.Violation("uses a communicator that is not alive");
    }
    const std::thread::id user = found->second.in_group_of;
    if (user != std::thread::id() && user != std::this_thread::get_id()) {
      return call.Violation("races with another thread's group");
    }
    return &found->second;
  }

  // For a call that starts something.
  absl::StatusOr<Member*> Use(Machine::Call& call, Comm comm) {
    TC_ASSIGN_OR_RETURN(Member * member, Find(call, comm));
    TC_RETURN_IF_ERROR(member->seat().error);
    if (member->finalized) return call.Violation("follows ncclCommFinalize");
    if (!member->job) return member;
    return Latch(*member,
                 call.Violation("comes while the last call is in progress"));
  }

  Member& TakeSeat(std::shared_ptr<Clique> clique, int rank, int gpu,
                   Comm* comm) {
    clique->seats[rank].state = Seat::State::kTaken;
    clique->seats[rank].gpu = gpu;
    *comm = m_.NewHandle<Comm>("an NCCL communicator");
    return members_[*comm] = {.clique = std::move(clique), .rank = rank};
  }

  void Begin(Member& member, std::function<bool(bool)> job) {
    member.job = std::move(job);
    member.polls_left = m_.Below(3);
    m_.Changed();
  }

  bool HasAssembled(Member& member) {
    const Clique& clique = *member.clique;
    for (int peer = 0; peer < std::ssize(clique.seats); ++peer) {
      const Seat& seat = clique.seats[peer];
      if (peer == member.rank || seat.state == Seat::State::kEmpty) continue;
      if (seat.gpu == member.seat().gpu) {
        member.seat().error.Update(absl::AbortedError(absl::StrCat(
            "stand-in: ranks ", peer, " and ", member.rank, " share a GPU")));
      }
      if (Vacancies(clique) == 0) continue;
      member.seat().error.Update(clique.CheckPeer(m_, peer, "the start"));
    }
    return Vacancies(clique) == 0;
  }

  bool FinishSplit(Member& member, Division& division, Comm* child) {
    const Clique& parent = *member.clique;
    for (int peer = 0; peer < std::ssize(parent.seats); ++peer) {
      if (division.wishes.contains(peer)) continue;
      member.seat().error.Update(parent.CheckPeer(m_, peer, "ncclCommSplit"));
    }
    if (division.wishes.size() < parent.seats.size()) return false;
    const Division::Wish mine = division.wishes[member.rank];
    int size = 0;
    int rank = 0;
    for (const auto& [peer, wish] : division.wishes) {
      if (wish.color != mine.color) continue;
      ++size;
      if (std::pair(wish.key, peer) < std::pair(mine.key, member.rank)) ++rank;
    }
    std::shared_ptr<Clique>& clique = division.children[mine.color];
    if (clique == nullptr) clique = std::make_shared<Clique>(size);
    TakeSeat(clique, rank, member.seat().gpu, child);
    return true;
  }

  absl::Status Launch(Machine::Call& call, Member& member, OpenGroup group) {
    TC_ASSIGN_OR_RETURN(FakeStream * stream, call.Open(group.stream));
    if (stream->actor.gpu != member.seat().gpu) {
      return call.Violation(
          "uses a stream of another GPU than its communicator's");
    }
    TC_RETURN_IF_ERROR(m_.Report(ValidateGroup(m_.memory, *member.clique,
                                               member.rank, group.transfers)));
    std::shared_ptr<AccessLog>& kernels = kernels_[stream->actor.gpu];
    if (kernels == nullptr) kernels = std::make_shared<AccessLog>();
    const std::string_view name = CallName(group.transfers.front());
    WorkFactory make_work =
        [&m = m_, clique = member.clique, rank = member.rank, kernels,
         transfers = std::move(group.transfers),
         token =
             stream->capture ? member.graph_token : nullptr](FakeStream& on) {
          return MakeGroup(m, clique, rank, transfers, on, kernels);
        };
    const std::thread::id thread = std::this_thread::get_id();
    stream->launchers.push_back(thread);
    Begin(member, [=, this, make_work = std::move(make_work)](bool aborting) {
      std::erase(stream->launchers, thread);
      if (!aborting) m_.Push(*stream, name, make_work);
      return true;
    });
    return absl::OkStatus();
  }

  void Remove(Machine::Call& call, Comm comm, Seat::State state) {
    // Out of the map at once, since other threads run while this one blocks.
    auto node = members_.extract(comm);
    Member& member = node.mapped();
    if (member.job) std::exchange(member.job, nullptr)(true);
    member.seat().state = state;
    m_.Changed();
    if (member.graph_token.use_count() > 1) {
      call.BlockUntil([&] { return member.graph_token.use_count() == 1; });
    }
    m_.DropHandle(comm);
  }

  const std::shared_ptr<Machine> machine_;
  Machine& m_;
  std::map<UniqueId, std::shared_ptr<Clique>> listeners_;
  std::map<Comm, Member> members_;
  // Those that not all ranks have entered, by parent and number.
  std::map<std::pair<std::shared_ptr<Clique>, int>, std::shared_ptr<Division>>
      divisions_;
  std::map<int, std::shared_ptr<AccessLog>> kernels_;  // By GPU.
};

}  // namespace

std::shared_ptr<NcclApi> CreateFakeNccl(std::shared_ptr<Machine> machine) {
  return std::make_shared<FakeNccl>(std::move(machine));
}

}  // namespace treecomm::internal::gpu
