#include "treecomm/core/ops/internal/part_matching.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tree/structure_decoding.h"

namespace treecomm::internal {
namespace {

using Role = Claim::Role;

constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();

// "[0:4, 8:16]"
std::string ShowBox(absl::Span<const Interval> box) {
  std::string text = "[";
  for (const Interval side : box) {
    absl::StrAppend(&text, text.size() > 1 ? ", " : "", side.start, ":",
                    side.start + side.size);
  }
  return text + "]";
}

// Levenshtein's, of the ends of long names.
int EditDistance(std::string_view a, std::string_view b) {
  constexpr size_t kLongest = 128;
  a.remove_prefix(a.size() - std::min(a.size(), kLongest));
  b.remove_prefix(b.size() - std::min(b.size(), kLongest));
  int row[kLongest + 1];
  std::iota(row, row + b.size() + 1, 0);
  for (const char letter : a) {
    int diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const int changed = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({changed, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row[b.size()];
}

class Matcher {
 public:
  Matcher(const TransferOptions& options, const CallContext& call)
      : options_(options), call_(call), planner_(call.topology()) {}

  absl::Status Read(absl::Span<const PartList> lists,
                    absl::Span<const FirstParts> own) {
    absl::flat_hash_map<Fingerprint, size_t> known;
    for (int rank = 0; rank < std::ssize(lists); ++rank) {
      const auto [place, added] =
          known.try_emplace(lists[rank].roster_key, rosters_.size());
      if (added) TC_RETURN_IF_ERROR(AddRoster(lists[rank].roster));
      Roster& roster = rosters_[place->second];
      roster.ranks.push_back(rank);
      TC_ASSIGN_OR_RETURN(kinds_.emplace_back(), ReadKinds(lists[rank].kinds));
      if (kinds_.back().size() < roster.num_kinds) {
        return Malformed("list of parts");
      }
      for (size_t i = 0; rank == call_.rank() && i < own.size(); ++i) {
        names_[roster.names[i]].own = own[i];
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<TransferPlan> Match() && {
    for (uint32_t roster = 0; roster < rosters_.size(); ++roster) {
      AddMentions(roster);
    }
    std::vector<Family> families;
    std::vector<uint32_t> family_of(mentions_.size(), kNone);
    for (const Name& name : names_) {
      uint32_t& family = family_of[name.mention];
      if (family == kNone) {
        family = families.size();
        families.push_back({&name, {}});
      }
      families[family].tensors.push_back(name.own);
    }
    for (const Family& family : families) Add(family);
    if (!faults_.empty()) return Report();
    return std::move(planner_).Finish();
  }

 private:
  struct Roster {
    std::vector<RosterEntry> entries;
    std::vector<uint32_t> names = {};  // By entry.
    std::vector<int> ranks = {};
    size_t num_kinds = 0;
  };

  struct Name {
    std::string_view encoded;
    bool is_had = false;
    bool is_wanted = false;
    uint32_t mention = kNone;  // Its last.
    FirstParts own = {};
  };

  // A link in the chain of all that the rosters say of a name. Names of which
  // they say the same share their chain.
  struct Mention {
    uint32_t earlier;
    uint32_t roster;
    uint32_t kind;
    bool is_served;  // By a name that it is tied to.
  };

  // The names of one chain.
  struct Family {
    const Name* first;
    std::vector<FirstParts> tensors;
  };

  struct Fault {
    // A later one often follows from an earlier one.
    enum class Sort : uint8_t { kDiffers, kNoSource, kUnused };

    Sort sort;
    const Name* name;
    std::string text;
  };

  absl::Status AddRoster(ByteSpan bytes) {
    Roster& roster = rosters_.emplace_back();
    TC_ASSIGN_OR_RETURN(roster.entries, ReadRoster(bytes));
    for (const RosterEntry& entry : roster.entries) {
      const auto [place, added] =
          places_.try_emplace(entry.name, names_.size());
      if (added) names_.push_back({entry.name});
      roster.names.push_back(place->second);
      names_[place->second].is_had |= entry.has;
      names_[place->second].is_wanted |= entry.wants;
      roster.num_kinds = std::max<size_t>(roster.num_kinds, entry.kind + 1);
    }
    return absl::OkStatus();
  }

  void AddMentions(uint32_t number) {
    const Roster& roster = rosters_[number];
    // By the first of some tied entries: the first that has a source.
    std::vector<uint32_t> chosen(roster.entries.size());
    std::iota(chosen.begin(), chosen.end(), 0);
    for (uint32_t i = chosen.size(); i-- > 0;) {
      if (names_[roster.names[i]].is_had) chosen[roster.entries[i].tie] = i;
    }
    absl::flat_hash_map<std::tuple<uint32_t, uint32_t, bool>, uint32_t> known;
    for (uint32_t i = 0; i < chosen.size(); ++i) {
      const RosterEntry& entry = roster.entries[i];
      uint32_t& last = names_[roster.names[i]].mention;
      const bool is_served = chosen[entry.tie] != i;
      const auto [place, added] = known.try_emplace(
          std::tuple(last, entry.kind, is_served), mentions_.size());
      if (added) mentions_.push_back({last, number, entry.kind, is_served});
      last = place->second;
    }
  }

  // Calls `visit` with each part that a rank has or wants of the name.
  void ForEachPart(
      const Name& name,
      absl::FunctionRef<void(const Claim&, const KindPart&)> visit) const {
    for (uint32_t i = name.mention; i != kNone; i = mentions_[i].earlier) {
      const Mention& mention = mentions_[i];
      for (const int rank : rosters_[mention.roster].ranks) {
        uint32_t had = 0;
        uint32_t wanted = 0;
        for (const KindPart& part : kinds_[rank][mention.kind]) {
          const bool has = part.role == Role::kHas;
          visit({rank, !has && mention.is_served ? Role::kServed : part.role,
                 part.dtype, has ? had++ : wanted++, part.box},
                part);
        }
      }
    }
  }

  void Add(const Family& family) {
    std::optional<Fault> fault = CollectClaims(*family.first);
    if (!fault) {
      ForEachCell(claims_, [&](const Cell& cell) {
        fault = CheckCell(*family.first, cell);
        if (!fault && faults_.empty()) planner_.Add(cell, family.tensors);
        return !fault;
      });
    }
    if (!fault) return;
    faults_.push_back(*std::move(fault));
    faulty_names_ += family.tensors.size();
  }

  // Sets `claims_`, unless their shapes or dtypes do not go together.
  std::optional<Fault> CollectClaims(const Name& name) {
    claims_.clear();
    const KindPart* first = nullptr;
    bool shapes_differ = false;
    bool dtypes_differ = false;
    bool all_floats = true;
    ForEachPart(name, [&](const Claim& claim, const KindPart& part) {
      if (first == nullptr) first = &part;
      shapes_differ |= part.whole != first->whole;
      dtypes_differ |= part.dtype != first->dtype;
      all_floats &= IsFloat(part.dtype);
      claims_.push_back(claim);
    });
    if (!shapes_differ && (!dtypes_differ || (all_floats && options_.cast))) {
      std::ranges::sort(claims_, {}, [](const Claim& claim) {
        return std::tuple(claim.rank, claim.role, claim.index);
      });
      return std::nullopt;
    }
    std::vector<std::string> facts(call_.size());
    ForEachPart(name, [&](const Claim& claim, const KindPart& part) {
      const std::string fact =
          absl::StrCat(DTypeName(part.dtype), ShapeToString(part.whole));
      std::string& said = facts[claim.rank];
      if (said.find(fact) != std::string::npos) return;
      absl::StrAppend(&said, said.empty() ? "" : " and ", fact);
    });
    return Fault{
        Fault::Sort::kDiffers, &name,
        absl::StrCat(shapes_differ ? "the wholes' shapes" : "the dtypes",
                     " differ: ", GroupByRank(facts, "says", "say"),
                     shapes_differ ? ""
                     : all_floats
                         ? "; pass cast to convert"
                         : "; cast converts only between f64, f32, f16, bf16, "
                           "f8e4m3fn and f8e5m2")};
  }

  std::optional<Fault> CheckCell(const Name& name, const Cell& cell) const {
    const auto count = [&](Role role) {
      return std::ranges::count(cell.claims, role, &Claim::role);
    };
    const int64_t holders = count(Role::kHas);
    const bool lacks = holders == 0 && count(Role::kWants) > 0;
    const bool is_unused =
        holders == std::ssize(cell.claims) && options_.unused == Unused::kError;
    if (!lacks && !is_unused) return std::nullopt;
    std::vector<int> ranks;
    for (const Claim* claim : cell.claims) {
      if (ranks.empty() || ranks.back() != claim->rank) {
        ranks.push_back(claim->rank);
      }
    }
    const bool one = ranks.size() == 1;
    const std::string box =
        cell.box.empty() ? "it" : "the box " + ShowBox(cell.box);
    if (lacks) {
      return Fault{Fault::Sort::kNoSource, &name,
                   absl::StrCat(RankList(ranks), one ? " wants " : " want ",
                                box, ", which no rank has")};
    }
    return Fault{Fault::Sort::kUnused, &name,
                 absl::StrCat(RankList(ranks), one ? " has " : " have ", box,
                              ", which no rank wants (unused=ignore allows "
                              "that)")};
  }

  // Among the names that some rank has. Those that none wants come first, since
  // one of them was probably meant.
  const Name* NearestTo(const Name& missing) const {
    const Name* nearest = nullptr;
    std::pair<bool, int> least;
    for (const Name& name : names_) {
      if (!name.is_had) continue;
      const std::pair distance(name.is_wanted,
                               EditDistance(missing.encoded, name.encoded));
      if (nearest != nullptr && distance >= least) continue;
      nearest = &name;
      least = distance;
    }
    return nearest;
  }

  absl::Status Report() {
    constexpr size_t kMostShown = 3;
    std::ranges::sort(faults_, {}, [](const Fault& fault) {
      return std::pair(fault.sort, fault.name);
    });
    faults_.resize(std::min(faults_.size(), kMostShown));
    std::string message;
    for (const Fault& fault : faults_) {
      absl::StrAppend(&message, message.empty() ? "" : "; ", "at ",
                      ShowName(fault.name->encoded), ": ", fault.text);
      if (fault.sort != Fault::Sort::kNoSource || fault.name->is_had) continue;
      if (const Name* nearest = NearestTo(*fault.name)) {
        absl::StrAppend(&message, " (the nearest name is ",
                        ShowName(nearest->encoded), ")");
      }
    }
    if (faulty_names_ > faults_.size()) {
      absl::StrAppend(&message, "; and ", faulty_names_ - faults_.size(),
                      " more");
    }
    return absl::FailedPreconditionError(message);
  }

  const TransferOptions& options_;
  const CallContext& call_;
  TransferPlanner planner_;
  std::vector<Roster> rosters_;
  std::vector<std::vector<Kind>> kinds_;  // By rank.
  std::vector<Name> names_;
  absl::flat_hash_map<std::string_view, uint32_t> places_;  // In `names_`.
  std::vector<Mention> mentions_;
  std::vector<Claim> claims_;  // Of the family at hand.
  std::vector<Fault> faults_;
  size_t faulty_names_ = 0;
};

}  // namespace

absl::StatusOr<TransferPlan> MatchParts(absl::Span<const PartList> lists,
                                        absl::Span<const FirstParts> own,
                                        const TransferOptions& options,
                                        const CallContext& call) {
  Matcher matcher(options, call);
  TC_RETURN_IF_ERROR(call.Fatal(matcher.Read(lists, own)));
  return std::move(matcher).Match();
}

}  // namespace treecomm::internal
