#include "treecomm/core/runtime/handshake.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/out.h"
#include "treecomm/core/tree/structure_codec.h"

namespace treecomm::internal {
namespace {

bool Meets(const Notice& sender, const Notice& receiver) {
  return sender.header.has(Header::kSends) &&
         receiver.header.has(Header::kReceives);
}

int64_t DeferredBytes(const Notice* notice) {
  int64_t bytes = 0;
  for (int i = 0; notice != nullptr && i < Part::kCount; ++i) {
    if (notice->parts[i].mode == Part::Mode::kDeferred)
      bytes += notice->parts[i].size;
  }
  return bytes;
}

// Points the deferred parts at `data`, and fills them from `own` if given.
void PlaceDeferred(Notice& notice, std::byte* data, const Statement* own) {
  for (int i = 0; i < Part::kCount; ++i) {
    Part& part = notice.parts[i];
    if (part.mode != Part::Mode::kDeferred) continue;
    if (own != nullptr) std::copy_n(own->part(i).data(), part.size, data);
    part.data = data;
    data += part.size;
  }
}

absl::Status OfRank(int rank, const absl::Status& verdict) {
  return verdict.ok() ? verdict
                      : Annotate(absl::StrCat("rank ", rank), verdict);
}

}  // namespace

absl::Status Handshake::Run() {
  const Call::Phase phase(call_, "agree");
  TC_RETURN_IF_ERROR(ExchangeSlots());
  for (Peer& peer : peers_) {
    const absl::Status judgement = Judge(peer);
    refusal_.Update(judgement);
    if (!judgement.ok()) continue;
    if (Meets(peer.mine, peer.theirs)) sent_ = &peer.mine;
    if (Meets(peer.theirs, peer.mine)) received_ = &peer.theirs;
  }
  TC_RETURN_IF_ERROR(ExchangeDeferred());
  if (sends()) {
    DescriptionCache& cache = call_.context().pairs[peers_.front().rank].sent;
    TC_RETURN_IF_ERROR(call_.Fatal(sent_->Resolve(cache, nullptr)));
    cache.Trim();
  }
  if (receives()) {
    DescriptionCache& cache =
        call_.context().pairs[peers_.back().rank].received;
    TC_RETURN_IF_ERROR(call_.Fatal(received_->Resolve(cache, nullptr)));
    TC_ASSIGN_OR_RETURN(incoming_, call_.Fatal(received_->DecodeSchema()));
    cache.Trim();
  }
  return CheckOuts();
}

// The destination is the first peer, and the source the last.
void Handshake::AddPeer(int rank) {
  if (!peers_.empty() && peers_.back().rank == rank) return;
  Statement& statement = peers_.emplace_back(Peer{rank}).statement;
  Header& header = statement.header;
  header.operation = call_.operation();
  header.sequence = static_cast<uint32_t>(call_.info().sequence);
  header.match.low = call_.topology().staging_bytes;
  if (call_.prepares()) header.flags |= Header::kPrepares;
  if (rank == request_.dst) header.flags |= Header::kSends;
  if (rank == request_.src) header.flags |= Header::kReceives;
  if (!request_.verdict.ok()) {
    statement.Refuse(request_.verdict);
    return;
  }
  if (rank == request_.dst) {
    request_.input->Describe(statement);
    statement.offers_payload =
        request_.input->all_on_host() && !call_.prepares();
  }
  if (rank == request_.src && request_.out != nullptr) {
    statement.Expect({request_.out, 1});
  }
}

void Handshake::PostSlot(size_t index, const Statement& statement) {
  Context& context = call_.context();
  const int rank = peers_[index].rank;
  if (std::byte* payload = WriteSlot(statement, context.pairs[rank].sent,
                                     kPairSlotBytes, context.slot)) {
    request_.input->Pack(payload);
  }
  std::byte* const slot = SlotAt(index, false);
  std::fill(std::copy_n(context.slot.bytes().data(), context.slot.size(), slot),
            slot + kPairSlotBytes, std::byte{0});
  batch_.push_back(
      {Transfer::Kind::kSend, DType::kU8, rank, kPairSlotBytes, slot});
}

void Handshake::AwaitSlot(size_t index) {
  batch_.push_back({Transfer::Kind::kRecv, DType::kU8, peers_[index].rank,
                    kPairSlotBytes, nullptr, SlotAt(index, true)});
}

absl::Status Handshake::Flush(std::shared_ptr<const void> memory) {
  absl::Status status =
      call_.link().ExchangeOnHost(call_.info(), batch_, std::move(memory));
  batch_.clear();
  return status;
}

absl::Status Handshake::ExchangeSlots() {
  if (request_.dst) AddPeer(*request_.dst);
  if (request_.src) AddPeer(*request_.src);
  slots_.reset(new std::byte[2 * peers_.size() * kPairSlotBytes]);
  for (size_t i = 0; i < peers_.size(); ++i) {
    PostSlot(i, peers_[i].statement);
    AwaitSlot(i);
  }
  TC_RETURN_IF_ERROR(Flush(slots_));
  for (size_t i = 0; i < peers_.size(); ++i) {
    for (bool theirs : {false, true}) {
      Notice& notice = theirs ? peers_[i].theirs : peers_[i].mine;
      TC_RETURN_IF_ERROR(
          call_.Fatal(notice.Read({SlotAt(i, theirs), kPairSlotBytes})));
      if (notice.header.verdict != 0 && notice.has_deferred) {
        return call_.Fatal(Malformed("slot"));
      }
      const auto payload =
          notice.payload_data != nullptr ? notice.header.payload_bytes : 0;
      call_.link().Count({.bytes_sent = theirs ? 0 : payload,
                          .bytes_received = theirs ? payload : 0,
                          .control_bytes = -payload});
    }
  }
  return absl::OkStatus();
}

absl::Status Handshake::Judge(const Peer& peer) const {
  const bool me_first = call_.rank() < peer.rank;
  const int ranks[] = {std::min(call_.rank(), peer.rank),
                       std::max(call_.rank(), peer.rank)};
  const Notice& first = me_first ? peer.mine : peer.theirs;
  const Notice& second = me_first ? peer.theirs : peer.mine;
  const auto disagree = [&](std::string_view topic, std::string_view verb,
                            auto fact) {
    return absl::FailedPreconditionError(absl::StrCat(
        "ranks disagree on ", topic, ": rank ", ranks[0], verb,
        fact(first.header), ", rank ", ranks[1], verb, fact(second.header)));
  };
  if (first.header.version != second.header.version) {
    return disagree("treecomm's protocol version", " has ",
                    [](const Header& header) { return int{header.version}; });
  }
  TC_RETURN_IF_ERROR(OfRank(ranks[0], first.verdict()));
  TC_RETURN_IF_ERROR(OfRank(ranks[1], second.verdict()));
  const bool prepares = first.header.has(Header::kPrepares);
  if (prepares != second.header.has(Header::kPrepares) ||
      (!Meets(first, second) && !Meets(second, first)) ||
      (prepares && (first.header.has(Header::kSends) !=
                        second.header.has(Header::kReceives) ||
                    second.header.has(Header::kSends) !=
                        first.header.has(Header::kReceives)))) {
    return disagree("the operation", " called ", [](const Header& header) {
      const bool sends = header.has(Header::kSends);
      return absl::StrCat(
          OperationName(header.operation, header.has(Header::kPrepares)),
          " to ", sends ? "send" : "",
          sends && header.has(Header::kReceives) ? " and " : "",
          header.has(Header::kReceives) ? "receive" : "");
    });
  }
  if (first.header.match != second.header.match) {
    return disagree("staging_bytes", " has ",
                    [](const Header& header) { return header.match.low; });
  }
  return absl::OkStatus();
}

absl::Status Handshake::ExchangeDeferred() {
  const int64_t outgoing = DeferredBytes(sent_);
  const int64_t incoming = DeferredBytes(received_);
  if (incoming > kMaxMetadataBytes) return call_.Fatal(Malformed("slot"));
  if (outgoing + incoming == 0) return absl::OkStatus();
  deferred_.reset(new std::byte[outgoing + incoming]);
  if (outgoing > 0) {
    PlaceDeferred(*sent_, deferred_.get(), &peers_.front().statement);
    batch_.push_back({Transfer::Kind::kSend, DType::kU8, peers_.front().rank,
                      outgoing, deferred_.get()});
  }
  if (incoming > 0) {
    PlaceDeferred(*received_, deferred_.get() + outgoing, nullptr);
    batch_.push_back({Transfer::Kind::kRecv, DType::kU8, peers_.back().rank,
                      incoming, nullptr, deferred_.get() + outgoing});
  }
  return Flush(deferred_);
}

// Both ends see a mismatch, but only the receiver can describe it. With one
// peer for both halves, either mismatch stops both.
absl::Status Handshake::CheckOuts() {
  const Notice& receiver = peers_.front().theirs;
  const bool theirs_differs =
      sends() && receiver.header.has(Header::kHasOut) &&
      receiver.out != OutFingerprint({&request_.input->tree(), 1});
  const absl::Status mine =
      receives() ? MatchOuts({&incoming_, 1}, OneOrNone(request_.out))
                 : absl::OkStatus();
  if (!theirs_differs && mine.ok()) return absl::OkStatus();

  if (!mine.ok()) {
    Statement statement;
    statement.Refuse(mine);
    PostSlot(peers_.size() - 1, statement);
  }
  if (theirs_differs) AwaitSlot(0);
  TC_RETURN_IF_ERROR(Flush(slots_));
  absl::Status theirs;
  if (theirs_differs) {
    Notice notice;
    TC_RETURN_IF_ERROR(
        call_.Fatal(notice.Read({SlotAt(0, true), kPairSlotBytes})));
    if (notice.header.verdict == 0 || notice.has_deferred) {
      return call_.Fatal(Malformed("slot"));
    }
    theirs = OfRank(peers_.front().rank, notice.verdict());
  }
  if (peers_.front().rank < call_.rank()) refusal_.Update(theirs);
  refusal_.Update(OfRank(call_.rank(), mine));
  refusal_.Update(theirs);
  if (theirs_differs || peers_.size() == 1) sent_ = nullptr;
  if (!mine.ok() || peers_.size() == 1) received_ = nullptr;
  return absl::OkStatus();
}

}  // namespace treecomm::internal
