#include "treecomm/core/protocol/agreement.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/protocol/out_checks.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

constexpr uint8_t kModeFlags = Header::kPrepares | Header::kUnchecked;

// An error if `fact` does not say the same of all ranks.
absl::Status SameOnAllRanks(
    absl::Span<const IncomingSlot> slots, std::string_view topic,
    std::string_view singular, std::string_view plural,
    absl::FunctionRef<std::string(const Header&)> fact) {
  std::vector<std::string> facts;
  for (const IncomingSlot& incoming : slots)
    facts.push_back(fact(incoming.header));
  if (std::count(facts.begin(), facts.end(), facts[0]) == std::ssize(facts)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "ranks disagree on ", topic, ": ", GroupByRank(facts, singular, plural)));
}

std::string DescribeCall(const Header& header) {
  const bool unchecked =
      header.has(Header::kUnchecked) && header.operation != Operation::kRun;
  return absl::StrCat(
      OperationName(header.operation, header.has(Header::kPrepares)),
      unchecked ? " with check=false" : "");
}

std::string TextOf(const Leaf& leaf) {
  const auto* text = leaf.get_if<std::string>();
  return text != nullptr ? *text : leaf.ToString();
}

}  // namespace

Tree DescribeLeaves(const Tree& tree, Describe describe) {
  std::vector<Leaf> descriptions;
  descriptions.reserve(tree.leaves().size());
  for (const Leaf& leaf : tree.leaves())
    descriptions.emplace_back(describe(leaf));
  return tree.WithLeaves(std::move(descriptions));
}

void Proposal::SendTree(const EncodedTree& input) {
  input.AddSchemaTo(slot);
  slot.offers_payload = input.all_on_host();
  pack = [&input](std::byte* payload) { input.Pack(payload); };
}

void Proposal::RequireSameSchema(const EncodedTree& input) {
  match = Combine(IndexOf(input.tree()).match_fingerprint,
                  FingerprintOf(input.shapes()));
  same_schema = &input;
}

void Proposal::SetOuts(absl::Span<const Tree> trees, OutCheck check) {
  outs = trees;
  if (outs.empty()) return;
  if (check == OutCheck::kByFingerprint) slot.SetOuts(outs);
  if (check == OutCheck::kByEachRank)
    slot.header.flags |= Header::kChecksOwnOut;
}

absl::Status Agreement::Reach() {
  if (call_.unchecked() && !call_.topology().traits.audits) {
    if (proposal_.status.ok()) return absl::OkStatus();
    // Nothing else would release the ranks that go ahead.
    return call_.transport().Close(
        Annotate(absl::StrCat("rank ", call_.rank()), proposal_.status));
  }
  const CallContext::Phase phase(call_, "agree");
  OutgoingSlot& outgoing = proposal_.slot;
  proposal_.options.Add("staging_bytes", call_.topology().staging_bytes);
  // The one trait that is an option of each process.
  if (const TransportTraits& traits = call_.topology().traits;
      traits.wants_few_transfers) {
    proposal_.options.Add("one_dtype_per_block", traits.one_dtype_per_block);
  }
  outgoing.header.match = Combine(proposal_.options.Hash(), proposal_.match);
  outgoing.header.match.high ^= call_.info().site.backward_of();
  if (call_.prepares() || call_.unchecked()) outgoing.offers_payload = false;
  if (call_.uncut() && proposal_.status.ok()) {
    NoteStrides(proposal_.outs, call_);
    outgoing.header.uncut = call_.uncut();
  }
  TC_RETURN_IF_ERROR(
      ExchangeAndCheck(outgoing, proposal_.status, proposal_.pack));
  for (const IncomingSlot& incoming : exchange_.slots()) {
    if (incoming.header.match != outgoing.header.match) [[unlikely]] {
      return ExplainMismatch();
    }
    if (!incoming.header.uncut) call_.ForbidUncut();
    out_flags_ |=
        incoming.header.flags & (Header::kHasOut | Header::kChecksOwnOut);
    any_extra_ |= incoming.parts[Part::kExtra].size > 0;
  }
  return exchange_.Complete(outgoing);
}

absl::Status Agreement::CompareOuts(absl::Span<const Schema> results) {
  bool differs = false;
  if (out_flags_ == Header::kHasOut) {
    const Fingerprint expected = OutFingerprint(results);
    for (const IncomingSlot& incoming : exchange_.slots()) {
      differs |=
          incoming.header.has(Header::kHasOut) && incoming.out != expected;
    }
    if (!differs) return absl::OkStatus();
  }
  const CallContext::Phase phase(call_, "agree");
  OutgoingSlot report;
  absl::Status mine = MatchOuts(results, proposal_.outs);
  mine.Update(report_);
  TC_RETURN_IF_ERROR(ExchangeAndCheck(report, mine));
  if (!differs) return absl::OkStatus();
  return absl::FailedPreconditionError("an out does not match the result");
}

absl::Status Agreement::ExchangeAndCheck(OutgoingSlot& outgoing,
                                         const absl::Status& status,
                                         const PayloadWriter& pack) {
  Header& mine = outgoing.header;
  mine.operation = call_.operation();
  mine.sequence = static_cast<uint32_t>(call_.info().sequence);
  if (call_.prepares()) mine.flags |= Header::kPrepares;
  if (call_.unchecked()) mine.flags |= Header::kUnchecked;
  if (!status.ok()) outgoing.SetError(status);
  TC_RETURN_IF_ERROR(exchange_.Run(outgoing, pack));

  bool same_call = true;
  bool any_error = false;
  for (const IncomingSlot& incoming : exchange_.slots()) {
    const Header& theirs = incoming.header;
    same_call &= theirs.version == mine.version &&
                 theirs.operation == mine.operation &&
                 theirs.sequence == mine.sequence &&
                 ((theirs.flags ^ mine.flags) & kModeFlags) == 0;
    any_error |= theirs.error != 0;
  }
  if (!same_call) [[unlikely]]
    return ExplainDifferentCalls();
  if (any_error) [[unlikely]]
    return CollectErrors(outgoing);
  return absl::OkStatus();
}

absl::Status Agreement::ExplainDifferentCalls() {
  const absl::Span<const IncomingSlot> slots = exchange_.slots();
  TC_RETURN_IF_ERROR(SameOnAllRanks(
      slots, "treecomm's protocol version", "has", "have",
      [](const Header& header) { return absl::StrCat(header.version); }));
  // From here on all ranks count from the highest, so the next call works.
  uint64_t& sequence = state_.sequence;
  for (const IncomingSlot& incoming : slots) {
    const auto ahead = static_cast<int32_t>(incoming.header.sequence -
                                            static_cast<uint32_t>(sequence));
    sequence += std::max(ahead, 0);
  }
  TC_RETURN_IF_ERROR(
      SameOnAllRanks(slots, "the operation", "called", "called", DescribeCall));
  TC_RETURN_IF_ERROR(SameOnAllRanks(
      slots, "the number of calls so far", "has made", "have made",
      [](const Header& header) { return absl::StrCat(header.sequence); }));
  return absl::FailedPreconditionError("ranks disagree on the operation");
}

absl::Status Agreement::CollectErrors(const OutgoingSlot& outgoing) {
  constexpr size_t kMaxReasons = 4;
  TC_RETURN_IF_ERROR(exchange_.Complete(outgoing, /*errors_only=*/true));
  std::vector<std::pair<absl::Status, std::vector<int>>> reasons;
  int others = 0;
  for (int rank = 0; rank < call_.size(); ++rank) {
    absl::Status status = (*this)[rank].status();
    if (status.ok()) continue;
    auto it =
        std::find_if(reasons.begin(), reasons.end(),
                     [&](const auto& known) { return known.first == status; });
    if (it != reasons.end()) {
      it->second.push_back(rank);
    } else if (reasons.size() < kMaxReasons) {
      reasons.emplace_back(std::move(status), std::vector{rank});
    } else {
      ++others;
    }
  }
  std::string message;
  for (const auto& [status, ranks] : reasons) {
    absl::StrAppend(&message, message.empty() ? "" : "; ", RankList(ranks),
                    ": ", status.message());
  }
  if (others > 0) absl::StrAppend(&message, "; and ", others, " more ranks");
  return {reasons[0].first.code(), message};
}

// The lowest rank with each fingerprint sends what went into it.
absl::Status Agreement::ExplainMismatch() {
  std::vector<int> representatives;
  std::vector<size_t> variant_of;
  absl::flat_hash_map<Fingerprint, size_t> variants;
  for (int rank = 0; rank < call_.size(); ++rank) {
    auto [it, added] =
        variants.try_emplace((*this)[rank].header.match, variants.size());
    if (added) representatives.push_back(rank);
    variant_of.push_back(it->second);
  }

  const uint32_t forward = call_.info().site.backward_of();
  const std::string pass =
      forward == 0 ? "none" : absl::StrCat("that of call #", forward);
  proposal_.options.Add("the backward pass to run", forward, pass);

  OutgoingSlot outgoing;
  ByteWriter options;
  Tree description;
  EncodedTree input;
  absl::Status status;
  if (representatives[variant_of[call_.rank()]] == call_.rank()) {
    if (proposal_.describe) description = proposal_.describe();
    status = input.Read(description, {});
    if (status.ok())
      (proposal_.same_schema != nullptr ? *proposal_.same_schema : input)
          .AddSchemaTo(outgoing);
    proposal_.options.Encode(options);
    outgoing.extra = options.bytes();
  }
  TC_RETURN_IF_ERROR(ExchangeAndCheck(outgoing, status));
  TC_RETURN_IF_ERROR(exchange_.Complete(outgoing));

  std::vector<ByteSpan> options_by_rank;
  for (size_t variant : variant_of) {
    options_by_rank.push_back(
        (*this)[representatives[variant]].parts[Part::kExtra].bytes());
  }
  TC_RETURN_IF_ERROR(proposal_.options.Compare(options_by_rank));

  std::vector<Tree> trees;
  for (int rank : representatives) {
    TC_ASSIGN_OR_RETURN(trees.emplace_back(), SchemaOf(rank));
  }
  const std::optional<Difference> found = FindDifference(
      trees, proposal_.same_schema != nullptr ? DescribeType : TextOf);
  if (proposal_.unlike_schemas != nullptr)
    *proposal_.unlike_schemas = std::move(trees);
  if (!found)
    return absl::FailedPreconditionError("ranks disagree on their input");
  Difference difference = {found->path, {}};
  for (size_t variant : variant_of)
    difference.facts.push_back(found->facts[variant]);
  return difference.AmongRanks();
}

}  // namespace treecomm::internal
