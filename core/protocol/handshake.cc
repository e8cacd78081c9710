#include "treecomm/core/protocol/handshake.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/protocol/out_checks.h"
#include "treecomm/core/tree/structure_decoding.h"

namespace treecomm::internal {
namespace {

bool SendsTo(const IncomingSlot& sender, const IncomingSlot& receiver) {
  return sender.header.has(Header::kSends) &&
         receiver.header.has(Header::kReceives);
}

int64_t DeferredBytes(const IncomingSlot* incoming) {
  int64_t bytes = 0;
  for (int i = 0; incoming != nullptr && i < Part::kCount; ++i) {
    if (incoming->parts[i].mode == Part::Mode::kDeferred)
      bytes += incoming->parts[i].size;
  }
  return bytes;
}

// Points the deferred parts at `data`, and fills them from `own` if given.
void PlaceDeferred(IncomingSlot& incoming, std::byte* data,
                   const OutgoingSlot* own) {
  for (int i = 0; i < Part::kCount; ++i) {
    Part& part = incoming.parts[i];
    if (part.mode != Part::Mode::kDeferred) continue;
    if (own != nullptr) std::copy_n(own->part(i).data(), part.size, data);
    part.data = data;
    data += part.size;
  }
}

absl::Status OfRank(int rank, const absl::Status& status) {
  return status.ok() ? status : Annotate(absl::StrCat("rank ", rank), status);
}

}  // namespace

// Not before, because `received()` views the cache.
Handshake::~Handshake() {
  if (!peers_.empty()) state_.pairs[peers_.back().rank].received.Trim();
}

absl::Status Handshake::Run() {
  const CallContext::Phase phase(call_, "agree");
  TC_RETURN_IF_ERROR(ExchangeSlots());
  for (Peer& peer : peers_) {
    const absl::Status status = CheckPeer(peer);
    error_.Update(status);
    if (!status.ok()) continue;
    if (SendsTo(peer.mine, peer.theirs)) sent_ = &peer.mine;
    if (SendsTo(peer.theirs, peer.mine)) received_ = &peer.theirs;
  }
  TC_RETURN_IF_ERROR(ExchangeDeferred());
  if (sends()) {
    SchemaCache& cache = state_.pairs[peers_.front().rank].sent;
    TC_RETURN_IF_ERROR(call_.Fatal(sent_->Resolve(cache, nullptr)));
    cache.Trim();
  }
  if (receives()) {
    SchemaCache& cache = state_.pairs[peers_.back().rank].received;
    TC_RETURN_IF_ERROR(call_.Fatal(received_->Resolve(cache, nullptr)));
  }
  return CheckOuts();
}

// The destination is the first peer, and the source the last.
void Handshake::AddPeer(int rank) {
  if (!peers_.empty() && peers_.back().rank == rank) return;
  OutgoingSlot& outgoing = peers_.emplace_back(Peer{rank}).outgoing;
  Header& header = outgoing.header;
  header.operation = call_.operation();
  header.sequence = static_cast<uint32_t>(call_.info().sequence);
  header.match.low = call_.topology().staging_bytes;
  if (call_.prepares()) header.flags |= Header::kPrepares;
  if (rank == request_.dst) header.flags |= Header::kSends;
  if (rank == request_.src) header.flags |= Header::kReceives;
  if (!request_.status.ok()) {
    outgoing.SetError(request_.status);
    return;
  }
  if (rank == request_.dst) {
    request_.input->AddSchemaTo(outgoing);
    outgoing.offers_payload =
        request_.input->all_on_host() && !call_.prepares();
  }
  if (rank == request_.src && request_.out != nullptr) {
    outgoing.SetOuts({request_.out, 1});
    if (call_.uncut()) NoteStrides({request_.out, 1}, call_);
  }
  header.uncut = call_.uncut();
}

void Handshake::PostSlot(size_t index, const OutgoingSlot& outgoing) {
  const int rank = peers_[index].rank;
  if (std::byte* payload = WriteSlot(outgoing, state_.pairs[rank].sent,
                                     kPairSlotBytes, state_.own_slot)) {
    request_.input->Pack(payload);
  }
  std::byte* const slot = SlotAt(index, false);
  std::fill(
      std::copy_n(state_.own_slot.bytes().data(), state_.own_slot.size(), slot),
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
      call_.transport().ExchangeOnHost(call_.info(), batch_, std::move(memory));
  batch_.clear();
  return status;
}

absl::Status Handshake::ExchangeSlots() {
  if (request_.dst) AddPeer(*request_.dst);
  if (request_.src) AddPeer(*request_.src);
  slots_.reset(new std::byte[2 * peers_.size() * kPairSlotBytes]);
  for (size_t i = 0; i < peers_.size(); ++i) {
    PostSlot(i, peers_[i].outgoing);
    AwaitSlot(i);
  }
  TC_RETURN_IF_ERROR(Flush(slots_));
  for (size_t i = 0; i < peers_.size(); ++i) {
    for (bool theirs : {false, true}) {
      IncomingSlot& incoming = theirs ? peers_[i].theirs : peers_[i].mine;
      TC_RETURN_IF_ERROR(
          call_.Fatal(incoming.Read({SlotAt(i, theirs), kPairSlotBytes})));
      if (incoming.header.error != 0 && incoming.has_deferred) {
        return call_.Fatal(Malformed("slot"));
      }
      const auto payload =
          incoming.payload_data != nullptr ? incoming.header.payload_bytes : 0;
      call_.transport().Count({.bytes_sent = theirs ? 0 : payload,
                               .bytes_received = theirs ? payload : 0,
                               .control_bytes = -payload});
    }
  }
  return absl::OkStatus();
}

absl::Status Handshake::CheckPeer(const Peer& peer) const {
  const bool me_first = call_.rank() < peer.rank;
  const int ranks[] = {std::min(call_.rank(), peer.rank),
                       std::max(call_.rank(), peer.rank)};
  const IncomingSlot& first = me_first ? peer.mine : peer.theirs;
  const IncomingSlot& second = me_first ? peer.theirs : peer.mine;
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
  TC_RETURN_IF_ERROR(OfRank(ranks[0], first.status()));
  TC_RETURN_IF_ERROR(OfRank(ranks[1], second.status()));
  const bool prepares = first.header.has(Header::kPrepares);
  if (prepares != second.header.has(Header::kPrepares) ||
      (!SendsTo(first, second) && !SendsTo(second, first)) ||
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
  const int64_t sent_bytes = DeferredBytes(sent_);
  const int64_t received_bytes = DeferredBytes(received_);
  if (received_bytes > kMaxMetadataBytes) return call_.Fatal(Malformed("slot"));
  if (sent_bytes + received_bytes == 0) return absl::OkStatus();
  deferred_.reset(new std::byte[sent_bytes + received_bytes]);
  if (sent_bytes > 0) {
    PlaceDeferred(*sent_, deferred_.get(), &peers_.front().outgoing);
    batch_.push_back({Transfer::Kind::kSend, DType::kU8, peers_.front().rank,
                      sent_bytes, deferred_.get()});
  }
  if (received_bytes > 0) {
    PlaceDeferred(*received_, deferred_.get() + sent_bytes, nullptr);
    batch_.push_back({Transfer::Kind::kRecv, DType::kU8, peers_.back().rank,
                      received_bytes, nullptr, deferred_.get() + sent_bytes});
  }
  return Flush(deferred_);
}

// Both ends see a mismatch, but only the receiver can describe it. With one
// peer for both directions, either mismatch stops both.
absl::Status Handshake::CheckOuts() {
  const IncomingSlot& receiver = peers_.front().theirs;
  const bool theirs_differs =
      sends() && receiver.header.has(Header::kHasOut) &&
      receiver.out != OutFingerprint({&request_.input->tree(), 1});
  absl::Status mine;
  if (receives() && request_.out != nullptr) {
    TC_ASSIGN_OR_RETURN(const Schema result,
                        call_.Fatal(received_->DecodeSchema()));
    mine = MatchOuts({&result, 1}, {request_.out, 1});
  }
  if (!theirs_differs && mine.ok()) return absl::OkStatus();

  if (!mine.ok()) {
    OutgoingSlot outgoing;
    outgoing.SetError(mine);
    PostSlot(peers_.size() - 1, outgoing);
  }
  if (theirs_differs) AwaitSlot(0);
  TC_RETURN_IF_ERROR(Flush(slots_));
  absl::Status theirs;
  if (theirs_differs) {
    IncomingSlot incoming;
    TC_RETURN_IF_ERROR(
        call_.Fatal(incoming.Read({SlotAt(0, true), kPairSlotBytes})));
    if (incoming.header.error == 0 || incoming.has_deferred) {
      return call_.Fatal(Malformed("slot"));
    }
    theirs = OfRank(peers_.front().rank, incoming.status());
  }
  if (peers_.front().rank < call_.rank()) error_.Update(theirs);
  error_.Update(OfRank(call_.rank(), mine));
  error_.Update(theirs);
  if (theirs_differs || peers_.size() == 1) sent_ = nullptr;
  if (!mine.ok() || peers_.size() == 1) received_ = nullptr;
  return absl::OkStatus();
}

}  // namespace treecomm::internal
