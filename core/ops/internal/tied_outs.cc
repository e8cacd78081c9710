#include "treecomm/core/ops/internal/tied_outs.h"

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/tensor/overlap.h"
#include "treecomm/core/tree/structure_decoding.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

absl::Status CheckTied(const Tree& source, Tie tie, int rank) {
  const std::vector<LeafRef>& tensors = IndexOf(source).tensors;
  const LeafRef first = tensors[tie.first];
  const LeafRef repeat = tensors[tie.repeat];
  if (IsSameView(TensorAt(source, first), TensorAt(source, repeat))) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "the out of rank ", rank, " has one tensor at ",
      NameOfLeaf(source, first.index), " and ",
      NameOfLeaf(source, repeat.index), ", where the root's tree has two"));
}

}  // namespace

absl::Status TiedOuts::Propose(Call& call, const Tree& out, const Tree* input,
                               Proposal& proposal) {
  TC_RETURN_IF_ERROR(CheckOuts({&out, 1}, {&input, 1}, call.location(), nullptr,
                               call.unchecked() ? nullptr : &own_));
  proposal.slot.extra = {reinterpret_cast<const std::byte*>(own_.data()),
                         own_.size() * sizeof(Tie)};
  return absl::OkStatus();
}

absl::Status TiedOuts::Collect(Call& call, Agreement& agreement,
                               const Tree* source) {
  absl::Status verdict;
  for (int rank = 0; rank < call.size(); ++rank) {
    for (ByteReader in(agreement[rank].parts[Part::kExtra].bytes());
         in.remaining() > 0;) {
      if (in.remaining() < sizeof(Tie)) return call.Fatal(Malformed("tie"));
      const Tie tie = all_.emplace_back(in.Fixed<Tie>());
      if (tie.first >= tie.repeat) return call.Fatal(Malformed("tie"));
      // An `out` with more tensors than the source does not match it.
      if (source != nullptr && tie.repeat < IndexOf(*source).tensors.size()) {
        verdict.Update(CheckTied(*source, tie, rank));
      }
    }
  }
  agreement.ReportWithOuts(verdict);
  return absl::OkStatus();
}

void TiedOuts::LeaveOutRepeats(Pieces& pieces, bool receives, Work& work) {
  // Ties of different ranks chain. Each leads to an earlier tensor.
  std::vector<uint32_t> earlier(pieces.size());
  std::iota(earlier.begin(), earlier.end(), 0);
  for (const Tie tie : all_) {
    // An `out` with other ties does not match the result, which CheckOuts
    // reports.
    if (tie.repeat < pieces.size() &&
        pieces[tie.first].bytes == pieces[tie.repeat].bytes)
      earlier[tie.repeat] = tie.first;
  }
  std::vector<bool> is_own_repeat(pieces.size());
  for (const Tie tie : own_) {
    if (tie.repeat < pieces.size()) is_own_repeat[tie.repeat] = true;
  }
  Pieces kept;
  for (uint32_t i = 0; i < pieces.size(); ++i) {
    earlier[i] = earlier[earlier[i]];
    if (earlier[i] == i) {
      kept.push_back(pieces[i]);
    } else if (receives && !is_own_repeat[i]) {
      copies_.moves.push_back({pieces[earlier[i]], pieces[i]});
    }
  }
  pieces = std::move(kept);
  work.AddCachedPlan(copies_);
}

}  // namespace treecomm::internal
