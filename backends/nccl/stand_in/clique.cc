#include "treecomm/backends/nccl/stand_in/clique.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/host/kernels.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

using Kind = Transfer::Kind;

bool IsPairwise(const Transfer& t) {
  return t.kind == Kind::kSend || t.kind == Kind::kRecv;
}
bool IsSum(const Transfer& t) {
  return t.kind == Kind::kAllReduce || t.kind == Kind::kReduce ||
         t.kind == Kind::kReduceScatter;
}
bool HasPeer(const Transfer& t) {
  return t.kind != Kind::kAllGather && t.kind != Kind::kAllReduce &&
         t.kind != Kind::kReduceScatter;
}
bool Reads(const Transfer& t, int rank) {
  return t.kind == Kind::kBroadcast ? t.peer == rank : t.kind != Kind::kRecv;
}
bool Writes(const Transfer& t, int rank) {
  return t.kind == Kind::kReduce ? t.peer == rank : t.kind != Kind::kSend;
}
int64_t ReadBytes(const Transfer& t, size_t size) {
  return t.bytes *
         (t.kind == Kind::kReduceScatter ? static_cast<int64_t>(size) : 1);
}
int64_t WrittenBytes(const Transfer& t, size_t size) {
  return t.bytes *
         (t.kind == Kind::kAllGather ? static_cast<int64_t>(size) : 1);
}

// Two collectives match exactly when they read the same.
std::string Describe(const Transfer& t) {
  std::string text = absl::StrCat(CallName(t), " of ", t.bytes, " bytes");
  if (IsSum(t)) absl::StrAppend(&text, " of ", DTypeName(t.dtype));
  if (!HasPeer(t)) return text;
  const bool inward = t.kind == Kind::kRecv || t.kind == Kind::kBroadcast;
  return absl::StrCat(text, inward ? " from" : " to", " rank ", t.peer);
}

bool SameCollective(const Transfer& a, const Transfer& b) {
  return a.kind == b.kind && a.bytes == b.bytes &&
         (!IsSum(a) || a.dtype == b.dtype) && (!HasPeer(a) || a.peer == b.peer);
}

// NCCL has no bool, 16-bit integer or complex type, and sums fp8 only on sm_90.
bool CanSum(DType dtype) {
  return DTypeSize(dtype) == 1 ? IsInteger(dtype)
         : IsInteger(dtype)    ? DTypeSize(dtype) > 2
                               : IsFloat(dtype);
}

struct Extent {
  const std::byte* begin;
  const std::byte* end;
  bool write;
};

bool AnyConflict(std::vector<Extent> extents) {
  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return a.begin < b.begin; });
  const std::byte* used_to = nullptr;
  const std::byte* written_to = nullptr;
  for (const Extent& extent : extents) {
    if (extent.begin < (extent.write ? used_to : written_to)) return true;
    used_to = std::max(used_to, extent.end);
    if (extent.write) written_to = std::max(written_to, extent.end);
  }
  return false;
}

}  // namespace

class Group final : public Work {
 public:
  Group(Machine& machine, std::shared_ptr<Clique> clique, int rank,
        std::vector<Transfer> transfers, FakeStream& stream,
        std::shared_ptr<AccessLog> kernels)
      : machine_(machine),
        clique_(std::move(clique)),
        rank_(rank),
        seat_(clique_->seats[rank]),
        stream_(stream),
        kernels_(std::move(kernels)),
        left_(std::move(transfers)) {
    seat_.groups.push_back(this);
  }
  ~Group() override { std::erase(seat_.groups, this); }

  Progress Run(Actor& actor) override {
    if (seat_.state == Seat::State::kAborted) return Progress::kDone;
    if (seat_.groups.front() != this || !seat_.error.ok()) {
      return Progress::kBlocked;
    }
    bool progress = !started_;
    if (!std::exchange(started_, true)) Start(actor);
    for (size_t i = 0; i < left_.size() && seat_.error.ok(); ++i) {
      if (!IsNext(i) || !TryTransfer(i)) continue;
      progress = true;
      break;
    }
    if (!left_.empty()) {
      return progress || !seat_.error.ok() ? Progress::kSome
                                           : Progress::kBlocked;
    }
    seat_.clock = actor.clock;
    return Progress::kDone;
  }

  std::vector<FakeStream*> Blockers() const override {
    if (!seat_.error.ok()) return {};
    if (!started_) return {&seat_.groups.front()->stream_};
    std::vector<FakeStream*> blockers;
    for (size_t i = 0; i < left_.size(); ++i) {
      if (!IsNext(i)) continue;
      for (const int peer : PeersOf(left_[i])) {
        const Seat& other = clique_->seats[peer];
        if (other.groups.empty() || Partner(left_[i], peer) != nullptr)
          continue;
        blockers.push_back(&other.groups.front()->stream_);
      }
    }
    return blockers;
  }

  std::string Describe() const override { return Own(left_.front()); }

  bool Stuck(const absl::Status& reason) override {
    const bool news = seat_.error.ok();
    seat_.error.Update(reason);
    return news;
  }

 private:
  std::string Own(const Transfer& transfer) const {
    return absl::StrCat("rank ", rank_, "'s ", gpu::Describe(transfer));
  }

  void Start(Actor& actor) {
    actor.clock.Join(seat_.clock);
    if (kernels_->Add(actor, 0, 1, true).empty()) return;
    seat_.error = machine_.Report(absl::InternalError(absl::StrCat(
        "two communicators run on GPU ", actor.gpu,
        " with no order between their streams, which can deadlock")));
  }

  // Sends, receives and collectives each meet in order, the first two by peer.
  Transfer* Next(bool pairwise, Kind kind, int peer) {
    for (Transfer& t : left_) {
      if (pairwise ? t.kind == kind && t.peer == peer : !IsPairwise(t))
        return &t;
    }
    return nullptr;
  }

  bool IsNext(size_t i) const {
    const Transfer& t = left_[i];
    return const_cast<Group*>(this)->Next(IsPairwise(t), t.kind, t.peer) == &t;
  }

  std::vector<int> PeersOf(const Transfer& transfer) const {
    if (IsPairwise(transfer)) return {transfer.peer};
    std::vector<int> all(clique_->seats.size());
    for (size_t r = 0; r < all.size(); ++r) all[r] = static_cast<int>(r);
    return all;
  }

  Group& GroupOf(int rank) const {
    return *clique_->seats[rank].groups.front();
  }

  // What `peer` offers to meet `transfer` right now, or null.
  Transfer* Partner(const Transfer& transfer, int peer) const {
    const Seat& other = clique_->seats[peer];
    if (other.gone() || !other.error.ok() || other.groups.empty() ||
        !GroupOf(peer).started_) {
      return nullptr;
    }
    return GroupOf(peer).Next(
        IsPairwise(transfer),
        transfer.kind == Kind::kSend ? Kind::kRecv : Kind::kSend, rank_);
  }

  bool TryTransfer(size_t i) {
    const Transfer mine = left_[i];
    const std::vector<int> peers = PeersOf(mine);
    std::vector<Part> parts;
    for (const int peer : peers) {
      if (const Transfer* theirs = Partner(mine, peer)) {
        parts.push_back({&GroupOf(peer), *theirs});
      } else if (clique_->seats[peer].gone()) {
        seat_.error.Update(clique_->CheckPeer(machine_, peer, Own(mine)));
      }
    }
    if (parts.size() < peers.size()) return false;
    if (IsPairwise(mine)) parts.push_back({this, mine});

    const absl::Status status = machine_.Report(Move(parts));
    for (const auto& [group, transfer] : parts) {
      group->seat_.error.Update(status);
      if (!status.ok()) continue;
      const Transfer* done =
          group->Next(IsPairwise(transfer), transfer.kind, transfer.peer);
      group->left_.erase(group->left_.begin() + (done - group->left_.data()));
    }
    return true;
  }

  struct Part {
    Group* group;
    Transfer transfer;
  };

  absl::Status Move(absl::Span<const Part> parts) {
    const Transfer& first = parts[0].transfer;
    std::vector<const std::byte*> sources;
    std::vector<std::byte*> targets;
    for (const auto& [group, t] : parts) {
      if (IsPairwise(t) ? t.bytes != first.bytes : !SameCollective(t, first)) {
        return absl::InternalError(
            absl::StrCat(parts[0].group->Own(first), " meets ", group->Own(t)));
      }
    }
    if (first.bytes == 0) return absl::OkStatus();
    for (const auto& [group, t] : parts) {
      const Actor& actor = group->stream_.actor;
      Memory& memory = machine_.memory;
      if (Reads(t, group->rank_)) {
        TC_ASSIGN_OR_RETURN(
            sources.emplace_back(),
            memory.Access(actor, t.src, ReadBytes(t, parts.size()), false));
      }
      const bool keeps = t.kind == Kind::kBroadcast && t.src == t.dst &&
                         t.peer == group->rank_;
      if (Writes(t, group->rank_) && !keeps) {
        TC_ASSIGN_OR_RETURN(
            targets.emplace_back(),
            memory.Access(actor, t.dst, WrittenBytes(t, parts.size()), true));
      }
    }
    std::vector<std::byte> sum;
    if (IsSum(first)) {
      sum = Sum(first.dtype, ReadBytes(first, parts.size()), sources);
      sources = {sum.data()};
    }
    for (std::byte* target : targets) {
      for (size_t s = 0; s < sources.size(); ++s) {
        std::memmove(target + s * first.bytes, sources[s], first.bytes);
      }
      if (first.kind == Kind::kReduceScatter) sources[0] += first.bytes;
    }
    return absl::OkStatus();
  }

  // Around a ring from any rank, rounding to the dtype at every step.
  std::vector<std::byte> Sum(DType dtype, int64_t bytes,
                             absl::Span<const std::byte* const> sources) {
    const size_t start = machine_.Below(sources.size());
    std::vector<std::byte> sum(sources[start], sources[start] + bytes);
    for (size_t s = 1; s < sources.size(); ++s) {
      ReduceBatch step;
      step.Add(dtype, ReduceOp::kSum, bytes / DTypeSize(dtype),
               {{sum.data(), 1}, {sources[(start + s) % sources.size()], 1}},
               sum.data());
      RunOnHost(step);
    }
    return sum;
  }

  Machine& machine_;
  const std::shared_ptr<Clique> clique_;
  const int rank_;
  Seat& seat_;
  FakeStream& stream_;
  const std::shared_ptr<AccessLog> kernels_;
  std::vector<Transfer> left_;
  bool started_ = false;
};

std::string_view CallName(const Transfer& transfer) {
  constexpr std::string_view kNames[] = {
      "ncclSend",      "ncclRecv",   "ncclBroadcast",    "ncclAllGather",
      "ncclAllReduce", "ncclReduce", "ncclReduceScatter"};
  return kNames[static_cast<int>(transfer.kind)];
}

absl::Status Clique::CheckPeer(const Machine& machine, int peer,
                               const std::string& what) const {
  if (!seats[peer].gone() || !machine.options.notices_dead_peers) {
    return absl::OkStatus();
  }
  const std::string unmatched =
      absl::StrCat("stand-in: ", what, " is unmatched: rank ", peer);
  return seats[peer].state == Seat::State::kAborted
             ? absl::AbortedError(absl::StrCat(unmatched, " has aborted"))
             : absl::DeadlineExceededError(
                   absl::StrCat(unmatched, " has left"));
}

absl::Status ValidateGroup(Memory& memory, const Clique& clique, int rank,
                           absl::Span<const Transfer> transfers) {
  const size_t size = clique.seats.size();
  std::vector<Extent> extents;
  for (const Transfer& t : transfers) {
    const auto invalid = [&](std::string_view problem) {
      return absl::InternalError(absl::StrCat(Describe(t), " ", problem));
    };
    if (HasPeer(t) && static_cast<size_t>(t.peer) >= size) {
      return invalid("names a rank that does not exist");
    }
    if (t.bytes == 0) continue;
    if (IsSum(t) && !CanSum(t.dtype)) return invalid("has no type in NCCL");
    const uintptr_t bits = reinterpret_cast<uintptr_t>(t.src) |
                           reinterpret_cast<uintptr_t>(t.dst) | t.bytes;
    if (IsSum(t) && bits % DTypeSize(t.dtype) != 0) {
      return invalid("is not aligned to its elements");
    }
    const auto use = [&](const std::byte* address, int64_t bytes, bool write) {
      TC_RETURN_IF_ERROR(
          memory.Find(CallName(t), clique.seats[rank].gpu, address, bytes)
              .status());
      extents.push_back({address, address + bytes, write});
      return absl::OkStatus();
    };
    const bool in_place =
        Reads(t, rank) && Writes(t, rank) && t.dst != nullptr &&
        t.kind != Kind::kReduceScatter &&
        t.src == t.dst + (t.kind == Kind::kAllGather ? rank * t.bytes : 0);
    if (Reads(t, rank) && !in_place)
      TC_RETURN_IF_ERROR(use(t.src, ReadBytes(t, size), false));
    if (Writes(t, rank)) {
      TC_RETURN_IF_ERROR(use(t.dst, WrittenBytes(t, size),
                             !in_place || t.kind != Kind::kBroadcast));
    }
  }
  if (!AnyConflict(std::move(extents))) return absl::OkStatus();
  return absl::InternalError(
      "a group's buffers overlap, other than by being in place");
}

std::unique_ptr<Work> MakeGroup(Machine& machine,
                                std::shared_ptr<Clique> clique, int rank,
                                std::vector<Transfer> transfers,
                                FakeStream& stream,
                                std::shared_ptr<AccessLog> kernels) {
  // An empty collective vanishes, but an empty message must be met.
  std::erase_if(transfers, [](const Transfer& t) {
    return t.bytes == 0 && !IsPairwise(t);
  });
  return std::make_unique<Group>(machine, std::move(clique), rank,
                                 std::move(transfers), stream,
                                 std::move(kernels));
}

}  // namespace treecomm::internal::gpu
