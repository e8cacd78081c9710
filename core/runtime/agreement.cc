#include "treecomm/core/runtime/agreement.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/out.h"
#include "treecomm/core/tree/align.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

constexpr uint8_t kModeFlags = Header::kPrepares | Header::kUnchecked;

// An error if `fact` does not say the same of all ranks.
absl::Status SameOnAllRanks(
    absl::Span<const Notice> notices, std::string_view topic,
    std::string_view singular, std::string_view plural,
    absl::FunctionRef<std::string(const Header&)> fact) {
  std::vector<std::string> facts;
  for (const Notice& notice : notices) facts.push_back(fact(notice.header));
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

void Proposal::Show(const Call& call, const Input& input) {
  input.Describe(statement);
  OfferPayload(call, input,
               [&input](std::byte* payload) { input.Pack(payload); });
}

void Proposal::OfferPayload(const Call& call, const Input& input,
                            PayloadWriter writer) {
  statement.header.payload_bytes = input.payload_bytes();
  statement.offers_payload =
      input.all_on_host() && !call.prepares() && !call.unchecked();
  pack = std::move(writer);
}

void Proposal::Match(const Input& input) {
  match = Combine(IndexOf(input.tree()).match_fingerprint,
                  FingerprintOf(input.shapes()));
  evidence = [&tree = input.tree()] {
    return DescribeLeaves(tree, DescribeType);
  };
}

absl::Status Agreement::Reach(Proposal& proposal) {
  if (call_.unchecked() && !call_.topology().traits.audits) {
    if (proposal.verdict.ok()) return absl::OkStatus();
    // Nothing else would release the ranks that go ahead.
    return call_.link().Close(
        Annotate(absl::StrCat("rank ", call_.rank()), proposal.verdict));
  }
  const Call::Phase phase(call_, "agree");
  Statement& statement = proposal.statement;
  proposal.terms.Add("staging_bytes", call_.topology().staging_bytes);
  statement.header.match = Combine(proposal.terms.Hash(), proposal.match);
  TC_RETURN_IF_ERROR(Meet(statement, proposal.verdict, proposal.pack));
  for (const Notice& notice : bulletin_.notices()) {
    if (notice.header.match != statement.header.match) [[unlikely]] {
      return ExplainMismatch(proposal);
    }
    any_out_ |= notice.header.has(Header::kHasOut);
  }
  return bulletin_.Complete(statement);
}

absl::Status Agreement::Confirm(const absl::Status& verdict) {
  const Call::Phase phase(call_, "agree");
  Statement statement;
  return Meet(statement, verdict, {});
}

absl::Status Agreement::CheckOuts(absl::Span<const Schema> results,
                                  absl::Span<const Tree> outs) {
  if (!any_out_) return absl::OkStatus();
  const Fingerprint expected = OutFingerprint(results);
  for (const Notice& notice : bulletin_.notices()) {
    if (notice.header.has(Header::kHasOut) && notice.out != expected) {
      TC_RETURN_IF_ERROR(Confirm(MatchOuts(results, outs)));
      return absl::FailedPreconditionError("an out does not match the result");
    }
  }
  return absl::OkStatus();
}

absl::Status Agreement::Meet(Statement& statement, const absl::Status& verdict,
                             const PayloadWriter& pack) {
  Header& mine = statement.header;
  mine.operation = call_.operation();
  mine.sequence = static_cast<uint32_t>(call_.info().sequence);
  if (call_.prepares()) mine.flags |= Header::kPrepares;
  if (call_.unchecked()) mine.flags |= Header::kUnchecked;
  if (!verdict.ok()) statement.Refuse(verdict);
  TC_RETURN_IF_ERROR(bulletin_.Post(statement, pack));

  bool same_call = true;
  bool refused = false;
  for (const Notice& notice : bulletin_.notices()) {
    const Header& theirs = notice.header;
    same_call &= theirs.version == mine.version &&
                 theirs.operation == mine.operation &&
                 theirs.sequence == mine.sequence &&
                 ((theirs.flags ^ mine.flags) & kModeFlags) == 0;
    refused |= theirs.verdict != 0;
  }
  if (!same_call) [[unlikely]]
    return CheckSameCall();
  if (refused) [[unlikely]]
    return Refusals(statement);
  return absl::OkStatus();
}

absl::Status Agreement::CheckSameCall() {
  const absl::Span<const Notice> notices = bulletin_.notices();
  TC_RETURN_IF_ERROR(SameOnAllRanks(
      notices, "treecomm's protocol version", "has", "have",
      [](const Header& header) { return absl::StrCat(header.version); }));
  // From here on all ranks count from the highest, so the next call works.
  uint64_t& sequence = call_.context().sequence;
  for (const Notice& notice : notices) {
    const auto ahead = static_cast<int32_t>(notice.header.sequence -
                                            static_cast<uint32_t>(sequence));
    sequence += std::max(ahead, 0);
  }
  TC_RETURN_IF_ERROR(SameOnAllRanks(notices, "the operation", "called",
                                    "called", DescribeCall));
  TC_RETURN_IF_ERROR(SameOnAllRanks(
      notices, "the number of calls so far", "has made", "have made",
      [](const Header& header) { return absl::StrCat(header.sequence); }));
  return absl::FailedPreconditionError("ranks disagree on the operation");
}

absl::Status Agreement::Refusals(const Statement& statement) {
  constexpr size_t kMaxReasons = 4;
  TC_RETURN_IF_ERROR(bulletin_.Complete(statement, /*refusals_only=*/true));
  std::vector<std::pair<absl::Status, std::vector<int>>> reasons;
  int others = 0;
  for (int rank = 0; rank < call_.size(); ++rank) {
    absl::Status verdict = (*this)[rank].verdict();
    if (verdict.ok()) continue;
    auto it =
        std::find_if(reasons.begin(), reasons.end(),
                     [&](const auto& known) { return known.first == verdict; });
    if (it != reasons.end()) {
      it->second.push_back(rank);
    } else if (reasons.size() < kMaxReasons) {
      reasons.emplace_back(std::move(verdict), std::vector{rank});
    } else {
      ++others;
    }
  }
  std::string message;
  for (const auto& [verdict, ranks] : reasons) {
    absl::StrAppend(&message, message.empty() ? "" : "; ", RankList(ranks),
                    ": ", verdict.message());
  }
  if (others > 0) absl::StrAppend(&message, "; and ", others, " more ranks");
  return {reasons[0].first.code(), message};
}

// The lowest rank with each fingerprint posts what went into it.
absl::Status Agreement::ExplainMismatch(const Proposal& proposal) {
  std::vector<int> speakers;
  std::vector<size_t> side_of;
  absl::flat_hash_map<Fingerprint, size_t> sides;
  for (int rank = 0; rank < call_.size(); ++rank) {
    auto [it, added] =
        sides.try_emplace((*this)[rank].header.match, sides.size());
    if (added) speakers.push_back(rank);
    side_of.push_back(it->second);
  }

  Statement statement;
  ByteWriter terms;
  Tree evidence;
  Input input;
  absl::Status verdict;
  if (speakers[side_of[call_.rank()]] == call_.rank()) {
    if (proposal.evidence) evidence = proposal.evidence();
    verdict = input.Read(evidence, {});
    if (verdict.ok()) input.Describe(statement);
    proposal.terms.Encode(terms);
    statement.extra = terms.bytes();
  }
  TC_RETURN_IF_ERROR(Meet(statement, verdict, {}));
  TC_RETURN_IF_ERROR(bulletin_.Complete(statement));

  std::vector<ByteSpan> terms_by_rank;
  for (size_t side : side_of) {
    terms_by_rank.push_back(
        (*this)[speakers[side]].parts[Part::kExtra].bytes());
  }
  TC_RETURN_IF_ERROR(proposal.terms.Compare(terms_by_rank));

  std::vector<Tree> trees;
  for (int rank : speakers) {
    TC_ASSIGN_OR_RETURN(trees.emplace_back(), SchemaOf(rank));
  }
  const std::optional<Difference> found = FindDifference(trees, TextOf);
  if (!found)
    return absl::FailedPreconditionError("ranks disagree on their input");
  Difference difference = {found->path, {}};
  for (size_t side : side_of) difference.facts.push_back(found->facts[side]);
  return difference.AmongRanks();
}

}  // namespace treecomm::internal
