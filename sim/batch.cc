#include "treecomm/sim/batch.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "treecomm/backends/host/kernels.h"

namespace treecomm::internal {
namespace {

using Kind = Transfer::Kind;

// A sum is dealt out in blocks of this size, so that each is still in the cache
// when it is copied to the other ranks.
constexpr int64_t kSumBlockBytes = 32 << 10;

bool IsSum(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduce ||
         kind == Kind::kReduceScatter;
}

bool HasPeer(Kind kind) {
  return kind != Kind::kAllGather && kind != Kind::kAllReduce &&
         kind != Kind::kReduceScatter;
}

std::string Describe(const Transfer& transfer) {
  constexpr std::string_view kNames[] = {
      "a send",        "a receive", "a broadcast",     "an all-gather",
      "an all-reduce", "a reduce",  "a reduce-scatter"};
  std::string text = absl::StrCat(kNames[static_cast<int>(transfer.kind)],
                                  " of ", transfer.bytes, " bytes");
  if (IsSum(transfer.kind)) {
    absl::StrAppend(&text, " of ", DTypeName(transfer.dtype),
                    transfer.averages ? " that averages" : "");
  }
  if (HasPeer(transfer.kind)) {
    const bool to =
        transfer.kind == Kind::kSend || transfer.kind == Kind::kReduce;
    absl::StrAppend(&text, to ? " to" : " from", " rank ", transfer.peer);
  }
  return text;
}

std::string_view Describe(Plane plane) {
  constexpr std::string_view kNames[] = {"ExchangeOnHost", "Enqueue", "Split"};
  return kNames[static_cast<int>(plane)];
}

absl::Status Differ(int rank, std::string_view has, int other,
                    std::string_view other_has) {
  if (rank > other) return Differ(other, other_has, rank, has);
  return absl::AbortedError(absl::StrCat(
      "rank ", rank, " has ", has, " where rank ", other, " has ", other_has));
}

// What is wrong with a transfer in itself, or null.
const char* Flaw(const Transfer& t, Plane plane, int rank, int size,
                 const TransportTraits& traits) {
  if (t.bytes <= 0) return "is empty";
  if (HasPeer(t.kind) && (t.peer < 0 || t.peer >= size)) {
    return "names a rank that does not exist";
  }
  bool reads = true;
  bool writes = true;
  switch (t.kind) {
    case Kind::kSend:
    case Kind::kRecv:
      if (t.peer == rank) return "names its own rank";
      if (t.kind == Kind::kSend ? t.src == nullptr : t.dst == nullptr) {
        return "lacks a buffer";
      }
      return nullptr;
    case Kind::kBroadcast:
      reads = t.peer == rank;
      writes = !reads;
      break;
    case Kind::kAllGather:
      if (!traits.has_all_gather) return "is not in the transport's traits";
      break;
    case Kind::kAllReduce:
    case Kind::kReduce:
    case Kind::kReduceScatter: {
      if ((traits.summable_dtypes >> static_cast<int>(t.dtype) & 1) == 0 ||
          (t.averages && !traits.can_average) ||
          (t.kind == Kind::kReduceScatter && !traits.has_reduce_scatter)) {
        return "is not in the transport's traits";
      }
      const uintptr_t bits = reinterpret_cast<uintptr_t>(t.src) |
                             reinterpret_cast<uintptr_t>(t.dst) | t.bytes;
      if (bits % DTypeSize(t.dtype) != 0) return "is not aligned to its dtype";
      writes = t.kind != Kind::kReduce || t.peer == rank;
      break;
    }
  }
  if (plane == Plane::kControl && t.kind != Kind::kBroadcast) {
    return "is on the control plane";
  }
  if ((reads && t.src == nullptr) || (writes && t.dst == nullptr)) {
    return "lacks a buffer";
  }
  if ((!reads && t.src != nullptr) || (!writes && t.dst != nullptr)) {
    return "has a buffer that must be null";
  }
  return nullptr;
}

}  // namespace

absl::Status Batch::Load(Plane plane, absl::Span<const Transfer> transfers,
                         int rank, int size, const TransportTraits& traits) {
  for (int peer : destinations_) to_[peer] = {};
  for (int peer : sources_) from_[peer] = {};
  destinations_.clear();
  sources_.clear();
  collectives_.clear();
  plane_ = plane;
  rank_ = rank;
  transfers_ = transfers;
  if (transfers.empty() && plane != Plane::kSplit) {
    return absl::AbortedError("a batch is empty");
  }
  next_.resize(transfers.size());
  // Backwards, so that each lane's list is in order.
  for (int i = static_cast<int>(transfers.size()) - 1; i >= 0; --i) {
    const Transfer& transfer = transfers[i];
    if (const char* flaw = Flaw(transfer, plane, rank, size, traits)) {
      return absl::AbortedError(absl::StrCat(Describe(transfer), " ", flaw));
    }
    const bool sends = transfer.kind == Kind::kSend;
    if (!sends && transfer.kind != Kind::kRecv) {
      collectives_.push_back(&transfer);
      continue;
    }
    std::vector<Lane>& lanes = sends ? to_ : from_;
    if (lanes.empty()) lanes.resize(size);
    Lane& lane = lanes[transfer.peer];
    if (!lane.open) (sends ? destinations_ : sources_).push_back(transfer.peer);
    next_[i] = lane.first;
    lane = {i, true};
  }
  std::reverse(collectives_.begin(), collectives_.end());
  return absl::OkStatus();
}

void Batch::ShutAll() {
  for (int peer : destinations_) ShutTo(peer);
  for (int peer : sources_) ShutFrom(peer);
}

absl::Status Batch::CheckSameCollectives(const Batch& other) const {
  if (plane_ != other.plane_) {
    return Differ(rank_, Describe(plane_), other.rank_, Describe(other.plane_));
  }
  if (collectives_.size() != other.collectives_.size()) {
    return Differ(rank_, absl::StrCat(collectives_.size(), " collectives"),
                  other.rank_,
                  absl::StrCat(other.collectives_.size(), " collectives"));
  }
  for (size_t i = 0; i < collectives_.size(); ++i) {
    const Transfer& a = *collectives_[i];
    const Transfer& b = *other.collectives_[i];
    if (a.kind != b.kind || a.bytes != b.bytes ||
        (HasPeer(a.kind) && a.peer != b.peer) ||
        (IsSum(a.kind) && (a.dtype != b.dtype || a.averages != b.averages))) {
      return Differ(rank_, Describe(a), other.rank_, Describe(b));
    }
  }
  return absl::OkStatus();
}

absl::Status Batch::Pull(const Batch& sender) {
  if (plane_ != sender.plane_) {
    return Differ(rank_, Describe(plane_), sender.rank_,
                  Describe(sender.plane_));
  }
  int mine = from_[sender.rank_].first;
  int theirs = sender.to_[rank_].first;
  for (; mine >= 0 && theirs >= 0;
       mine = next_[mine], theirs = sender.next_[theirs]) {
    const Transfer& recv = transfers_[mine];
    const Transfer& send = sender.transfers_[theirs];
    if (recv.bytes != send.bytes) break;
    copies_.Add(send.src, recv.dst, recv.bytes);
  }
  RunCopies();
  if (mine < 0 && theirs < 0) return absl::OkStatus();
  return Differ(rank_,
                mine < 0 ? "no more in its batch" : Describe(transfers_[mine]),
                sender.rank_,
                theirs < 0 ? "no more in its batch"
                           : Describe(sender.transfers_[theirs]));
}

void Batch::RunCollectives(absl::Span<const Batch* const> all) {
  if (!moves()) return;
  for (size_t i = 0; i < collectives_.size(); ++i) {
    const Transfer& mine = *collectives_[i];
    if (mine.kind == Kind::kReduceScatter) {
      SumBlock(i, all, rank_ * mine.bytes, mine.bytes, mine.dst);
    } else if (IsSum(mine.kind)) {
      SumShare(i, all);
    } else if (mine.kind == Kind::kAllGather) {
      std::byte* dst = mine.dst;
      for (const Batch* peer : all) {
        const std::byte* src = peer->collectives_[i]->src;
        if (src != dst) copies_.Add(src, dst, mine.bytes);
        dst += mine.bytes;
      }
    } else if (mine.peer != rank_) {
      copies_.Add(all[mine.peer]->collectives_[i]->src, mine.dst, mine.bytes);
    }
  }
  RunCopies();
}

void Batch::RunCopies() {
  if (moves()) RunOnHost(copies_);
  copies_.Clear();
}

void Batch::SumBlock(size_t index, absl::Span<const Batch* const> all,
                     int64_t offset, int64_t bytes, std::byte* dst) {
  const Transfer& mine = *collectives_[index];
  addends_.clear();
  for (const Batch* peer : all) {
    addends_.push_back({peer->collectives_[index]->src + offset, 1});
  }
  sum_.Clear();
  sum_.Add(mine.dtype, mine.averages ? ReduceOp::kMean : ReduceOp::kSum,
           bytes / DTypeSize(mine.dtype), addends_, dst,
           static_cast<double>(all.size()));
  RunOnHost(sum_);
}

// One rank alone touches a block of all the buffers, so sums in place are safe.
void Batch::SumShare(size_t index, absl::Span<const Batch* const> all) {
  const Transfer& mine = *collectives_[index];
  const auto size = static_cast<int64_t>(all.size());
  const int64_t blocks = (mine.bytes + kSumBlockBytes - 1) / kSumBlockBytes;
  // Turning the shares spreads a batch of small sums over the ranks.
  const int64_t share = (rank_ + static_cast<int64_t>(index)) % size;
  const bool to_all = mine.kind == Kind::kAllReduce;
  std::byte* const result =
      to_all ? mine.dst : all[mine.peer]->collectives_[index]->dst;
  for (int64_t block = blocks * share / size;
       block < blocks * (share + 1) / size; ++block) {
    const int64_t offset = block * kSumBlockBytes;
    const int64_t bytes = std::min(kSumBlockBytes, mine.bytes - offset);
    SumBlock(index, all, offset, bytes, result + offset);
    if (!to_all) continue;
    for (const Batch* peer : all) {
      if (peer == this) continue;
      std::memcpy(peer->collectives_[index]->dst + offset, result + offset,
                  bytes);
    }
  }
}

}  // namespace treecomm::internal
