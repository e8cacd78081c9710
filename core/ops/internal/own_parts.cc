#include "treecomm/core/ops/internal/own_parts.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/ops/internal/part_lists.h"
#include "treecomm/core/protocol/out_checks.h"
#include "treecomm/core/tensor/coverage.h"
#include "treecomm/core/tensor/overlap.h"

namespace treecomm::internal {
namespace {

using Entry = Parts::Entry;
using Role = Claim::Role;

struct Wanted {
  const Entry* part;
  Fingerprint identity;
  bool is_had = false;   // This very part, under its name or a tied one.
  bool repeats = false;  // An earlier one of its name.
};

// A rank's parts of one name.
struct Named {
  std::string name;
  absl::InlinedVector<const Entry*, 1> had = {};
  absl::InlinedVector<Wanted, 1> wanted = {};
  uint32_t tie = 0;  // As in a RosterEntry.
};

std::string NameOf(std::string_view side, const Entry& part) {
  return absl::StrCat(side, " at ", PathToString(part.name));
}

// An error of one part starts with its place. Any other is the caller's own.
absl::Status StatusOf(std::string_view side, const Parts& parts) {
  const absl::Status& status = parts.status();
  if (!absl::StartsWith(status.message(), "at ")) return status;
  return {status.code(), absl::StrCat(side, " ", status.message())};
}

absl::Status CheckTensors(std::string_view side, const Parts& parts,
                          bool are_written, const CallContext& call) {
  TC_RETURN_IF_ERROR(StatusOf(side, parts));
  int64_t room = kMaxPayloadBytes;
  for (const Entry& part : parts.entries()) {
    const Tensor& tensor = part.tensor;
    if (tensor.num_bytes() == 0) continue;
    if ((room -= tensor.num_bytes()) < 0) {
      return absl::ResourceExhaustedError(absl::StrCat(
          side, " is past the limit of ", kMaxPayloadBytes, " bytes"));
    }
    const bool is_readable = tensor.location() == call.location() ||
                             (tensor.location().is_host() && !call.prepares());
    if (is_readable && !are_written) continue;
    const std::string problem = WhyNotWritable(tensor, call.location());
    if (!problem.empty()) {
      return absl::InvalidArgumentError(NameOf(side, part) + problem);
    }
  }
  return absl::OkStatus();
}

// Equal for parts that are the same box in the same memory.
Fingerprint IdentityOf(const Entry& part, ByteWriter& scratch) {
  scratch.Clear();
  WriteKindPart(Role::kHas, part, scratch);
  scratch.Fixed(part.tensor.data());
  const Dims strides = part.tensor.strides();
  for (int d = 0; d < part.tensor.ndim(); ++d) {
    if (part.tensor.shape()[d] > 1) scratch.Fixed(strides[d]);
  }
  return FingerprintOf(scratch.bytes());
}

std::vector<Named> GroupByName(const Parts& have, const Parts& want) {
  std::vector<Named> names;
  absl::flat_hash_map<std::string, size_t> places;
  const auto named = [&](const Entry& part) -> Named& {
    const auto [place, added] =
        places.try_emplace(EncodeName(part.name), names.size());
    return added ? names.emplace_back(Named{place->first})
                 : names[place->second];
  };
  // Wanted names first, since their order decides between tied ones.
  ByteWriter scratch;
  for (const Entry& part : want.entries()) {
    named(part).wanted.push_back({&part, IdentityOf(part, scratch)});
  }
  for (const Entry& part : have.entries()) named(part).had.push_back(&part);
  return names;
}

// Finds the wanted parts that need no elements of their own.
void FindTies(std::vector<Named>& names) {
  ByteWriter scratch;
  absl::flat_hash_map<Fingerprint, uint32_t> firsts;
  absl::flat_hash_set<std::pair<uint32_t, Fingerprint>> had;
  for (uint32_t i = 0; i < names.size(); ++i) {
    Named& named = names[i];
    named.tie = i;
    Fingerprint all;
    for (const Wanted& wanted : named.wanted) {
      if (wanted.part->tensor.num_bytes() > 0) {
        all = Combine(all, wanted.identity);
      }
    }
    if (all == Fingerprint()) continue;
    named.tie = firsts.try_emplace(all, i).first->second;
    for (const Entry* part : named.had) {
      had.emplace(named.tie, IdentityOf(*part, scratch));
    }
  }
  absl::flat_hash_set<Fingerprint> seen;
  for (Named& named : names) {
    seen.clear();
    for (Wanted& wanted : named.wanted) {
      wanted.is_had = had.contains(std::pair(named.tie, wanted.identity));
      wanted.repeats = !seen.insert(wanted.identity).second;
    }
  }
}

// Tensors on the device that have elements, of which the wanted come first.
class Memory {
 public:
  Memory(absl::Span<const Named> names, Location device) : device_(device) {
    for (uint32_t i = 0; i < names.size(); ++i) {
      for (const Wanted& wanted : names[i].wanted) {
        if (names[i].tie == i && !wanted.repeats && Add(*wanted.part)) {
          is_written_.push_back(!wanted.is_had);
        }
      }
    }
  }

  absl::Status CheckOverlaps(const Parts& have) && {
    if (wanted() == 0) return absl::OkStatus();
    for (const Entry& part : have.entries()) Add(part);
    absl::Status status;
    ForEachGroupThatMayOverlap(tensors_, [&](absl::Span<const uint32_t> group) {
      for (const uint32_t i : group) {
        for (size_t k = 0; i < wanted() && k < group.size(); ++k) {
          const uint32_t j = group[k];
          if (j <= i || (j >= wanted() && !is_written_[i]) ||
              !Overlap(*tensors_[i], *tensors_[j])) {
            continue;
          }
          status = absl::InvalidArgumentError(
              absl::StrCat(NameOf("want", *parts_[i]), " overlaps ",
                           NameOf(j < wanted() ? "want" : "have", *parts_[j])));
          return false;
        }
      }
      return true;
    });
    return status;
  }

  absl::Status CheckFilled(const Parts& fills) && {
    TC_RETURN_IF_ERROR(StatusOf("fills", fills));
    if (fills.entries().empty()) return absl::OkStatus();
    absl::flat_hash_map<const Entry*, std::optional<Gap>> gaps;
    // Most are wanted as they are. Beside a flat buffer that they are views of,
    // each would else be set against all the others.
    absl::flat_hash_map<const void*, const Tensor*> wanted_at;
    for (const Tensor* tensor : tensors_) wanted_at[tensor->data()] = tensor;
    for (const Entry& part : fills.entries()) {
      const auto same = wanted_at.find(part.tensor.data());
      if (same != wanted_at.end() && IsSameView(*same->second, part.tensor)) {
        gaps[&part] = std::nullopt;
      } else {
        Add(part);
      }
    }
    std::vector<const Tensor*> views;
    ForEachGroupThatMayOverlap(tensors_, [&](absl::Span<const uint32_t> group) {
      views.clear();
      for (const uint32_t i : group) {
        if (i < wanted()) views.push_back(tensors_[i]);
      }
      for (const uint32_t i : group) {
        if (i >= wanted()) gaps[parts_[i]] = FindGap(*tensors_[i], views);
      }
      return true;
    });
    for (const Entry& part : fills.entries()) {
      if (part.tensor.num_bytes() == 0) continue;
      std::string which = "any of its elements";
      if (const auto found = gaps.find(&part); found != gaps.end()) {
        const std::optional<Gap>& gap = found->second;
        if (!gap) continue;
        which = absl::StrCat("its elements from ", ShapeToString(gap->first),
                             " to ", ShapeToString(gap->last));
      }
      return absl::InvalidArgumentError(
          absl::StrCat(NameOf("fills", part), " is ", part.tensor.ToString(),
                       ", and no wanted part has ", which));
    }
    return absl::OkStatus();
  }

 private:
  size_t wanted() const { return is_written_.size(); }

  bool Add(const Entry& part) {
    if (part.tensor.num_bytes() == 0 || part.tensor.location() != device_) {
      return false;
    }
    parts_.push_back(&part);
    tensors_.push_back(&part.tensor);
    return true;
  }

  const Location device_;
  std::vector<const Entry*> parts_;
  std::vector<const Tensor*> tensors_;
  std::vector<bool> is_written_;
};

}  // namespace

absl::Status OwnParts::Read(const Parts& have, const Parts& want,
                            const Parts& fills, const CallContext& call) {
  TC_RETURN_IF_ERROR(CheckTensors("have", have, /*are_written=*/false, call));
  TC_RETURN_IF_ERROR(CheckTensors("want", want, /*are_written=*/true, call));
  std::vector<Named> names = GroupByName(have, want);
  FindTies(names);
  TC_RETURN_IF_ERROR(Memory(names, call.location()).CheckOverlaps(have));
  TC_RETURN_IF_ERROR(Memory(names, call.location()).CheckFilled(fills));

  std::vector<Tree> inputs;
  std::vector<Tree> outputs;
  absl::flat_hash_map<std::string, uint32_t> numbers;
  ByteWriter kind;
  for (const Named& named : names) {
    first_parts_.push_back({static_cast<uint32_t>(inputs.size()),
                            static_cast<uint32_t>(outputs.size())});
    kind.Clear();
    for (const Entry* part : named.had) {
      WriteKindPart(Role::kHas, *part, kind);
      // One without elements may be anywhere.
      inputs.emplace_back(part->tensor.num_bytes() > 0 ? part->tensor
                                                       : Tensor());
    }
    for (const Wanted& wanted : named.wanted) {
      WriteKindPart(
          wanted.is_had || wanted.repeats ? Role::kServed : Role::kWants,
          *wanted.part, kind);
      outputs.emplace_back(wanted.part->tensor);
    }
    const auto [number, added] =
        numbers.try_emplace(std::string(AsText(kind.bytes())), numbers.size());
    if (added) kinds_.Sized(kind.bytes());
    WriteRosterEntry({named.name, number->second, named.tie, !named.had.empty(),
                      !named.wanted.empty()},
                     roster_);
  }
  if (roster_.size() + kinds_.size() > kMaxMetadataBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the parts are past the limit of ", kMaxMetadataBytes,
                     " bytes of metadata"));
  }
  inputs_ = Tree::List(std::move(inputs));
  outputs_ = Tree::List(std::move(outputs));
  return absl::OkStatus();
}

}  // namespace treecomm::internal
