#include "treecomm/core/ops/internal/concat_operation.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <list>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/exec/memory.h"
#include "treecomm/core/ops/internal/joined_tree.h"
#include "treecomm/core/ops/internal/row_lists.h"
#include "treecomm/core/ops/internal/scalars.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/runtime/results.h"
#include "treecomm/core/tensor/shape.h"
#include "treecomm/core/tree/tree_access.h"

namespace treecomm::internal {
namespace {

using Intervals = absl::InlinedVector<Interval, 6>;

Intervals WholeBox(const Tensor& tensor) {
  Intervals box;
  for (const int64_t size : tensor.shape()) box.push_back({0, size});
  return box;
}

int64_t BytesIn(const Intervals& box, DType dtype) {
  int64_t bytes = DTypeSize(dtype);
  for (const Interval& interval : box) bytes *= interval.size;
  return bytes;
}

absl::Status CheckOptions(const ConcatOptions& options) {
  if (options.order > ConcatOrder::kInterleaved) {
    return absl::InvalidArgumentError("order is none of its enum's values");
  }
  if (options.length.value_or(0) < 0)
    return absl::InvalidArgumentError("length is negative");
  if (!options.pad) return absl::OkStatus();
  TC_RETURN_IF_ERROR(Annotate("pad", options.pad->status()));
  for (const Leaf& leaf : options.pad->leaves()) {
    if (leaf.is_null() || IsNumber(leaf)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "pad has ", leaf.ToString(), ", which is not a plain number"));
  }
  return absl::OkStatus();
}

// Adds it in a form that does not depend on the order of keys, nor on a
// number's type. `text` is storage.
void AddPadOption(const std::optional<Tree>& pad, std::string& text,
                  SharedOptions& shared) {
  if (!pad || IndexOf(*pad).values.empty()) return shared.Add("pad", 0, "none");
  for (const LeafRef ref : IndexOf(*pad).values) {
    const Leaf& number = pad->leaves()[ref.index];
    const std::optional<int64_t> whole = WholeNumber(number);
    absl::StrAppend(&text, whole ? absl::StrCat(*whole) : number.ToString(),
                    " at ", NameOfLeaf(*pad, ref.index), " ");
  }
  // The text cuts long keys short.
  absl::StrAppend(&text, "#", absl::Hex(IndexOf(*pad).out_fingerprint.low));
  shared.Add("pad", text);
}

Move NoMove() {
  return {{Space::kInput, 0, 0, 0, 0}, {Space::kOutput, 0, 0, 0, 0}};
}

struct ConcatOperation {
  absl::Status Propose(Proposal& proposal) {
    const bool interleaves = options.order == ConcatOrder::kInterleaved;
    proposal.options.Add("dim", options.dim);
    proposal.options.Add("order", interleaves,
                         interleaves ? "interleaved" : "rank order");
    proposal.options.Add("length", options.length.value_or(-1),
                         options.length ? "" : "none");
    TC_RETURN_IF_ERROR(CheckOptions(options));
    AddPadOption(options.pad, pad_text, proposal.options);
    TC_RETURN_IF_ERROR(AddListsOption(options.lists, proposal.options));
    TC_RETURN_IF_ERROR(call.ReadInput(tree));
    TC_RETURN_IF_ERROR(has_rows ? CheckRows(FoldLists(tree)) : CheckDims(tree));
    // Rows change their places, so no tensor can stay where it is.
    const bool rearranges =
        has_rows || interleaves || options.length || options.pad;
    TC_RETURN_IF_ERROR(
        CheckOut(options.out, &tree, call.location(), &in_place));
    if (in_place && rearranges) {
      return absl::InvalidArgumentError(
          "with lists of rows, order, length or pad, out cannot be the input");
    }
    proposal.SendTree(call.input());
    proposal.SetOuts(OneOrNone(options.out), OutCheck::kByFingerprint);
    return absl::OkStatus();
  }

  absl::Status CheckDims(const Tree& own) const {
    for (LeafRef ref : IndexOf(own).tensors) {
      const int ndim = TensorAt(own, ref).ndim();
      if (ndim == 0 || AddsNothing(&own.leaves()[ref.index])) continue;
      if (auto dim = ResolveDim(options.dim, ndim); !dim.ok()) {
        return Annotate("at " + NameOfLeaf(own, ref.index), dim.status());
      }
    }
    return absl::OkStatus();
  }

  // A list that is as long as none of the tensors would pair its entries with
  // other ranks' rows.
  absl::Status CheckRows(const Tree& folded) const {
    TC_RETURN_IF_ERROR(CheckDims(folded));
    std::set<int64_t> counts;
    for (const LeafRef ref : IndexOf(folded).tensors) {
      const Tensor& tensor = TensorAt(folded, ref);
      if (tensor.ndim() > 0)
        counts.insert(
            tensor.shape()[ResolveDim(options.dim, tensor.ndim()).value_or(0)]);
    }
    for (const LeafRef ref : IndexOf(folded).values) {
      const Tree* list = ListIn(folded.leaves()[ref.index]);
      if (list == nullptr || counts.empty() ||
          counts.contains(std::ssize(*list)))
        continue;
      return absl::InvalidArgumentError(
          absl::StrCat("at ", NameOfLeaf(folded, ref.index),
                       ": the list has a length of ", list->size(),
                       ", but no tensor has as many rows; a list that is not "
                       "one of rows must be a tuple"));
    }
    return absl::OkStatus();
  }

  absl::Status Bind(const Agreement& agreement, Work& work) {
    trees.reserve(call.size());
    for (int rank = 0; rank < call.size(); ++rank) {
      TC_ASSIGN_OR_RETURN(Tree part, rank == call.rank() ? Upload(call, tree)
                                     : agreement.HasPayload(rank)
                                         ? Unpack(call, agreement[rank])
                                         : agreement.SchemaOf(rank));
      trees.push_back(has_rows ? FoldLists(part) : std::move(part));
    }
    TC_ASSIGN_OR_RETURN(JoinedTree joined,
                        JoinedTree::Of(trees, call.rank(), options));
    AppendTensors(work.AddResult(std::move(joined.schema)), work.outputs());

    std::vector<Pieces> pieces(call.size());
    std::vector<Move> own;
    Plan& plan = work.plan();
    for (uint32_t i = 0; i < joined.outputs.size(); ++i) {
      const JoinedTree::Output& output = joined.outputs[i];
      TC_RETURN_IF_ERROR(AddPad(output, *work.outputs()[i], work));
      for (const JoinedTree::Part& part :
           absl::MakeSpan(joined.parts)
               .subspan(output.first_part, output.num_parts)) {
        // A rank that gives nothing still has a piece, so that equal sizes mean
        // equal parts.
        Move move = NoMove();
        const bool is_own = part.rank == call.rank();
        const bool is_here = agreement.HasPayload(part.rank);
        if (part.tensor != nullptr) move = PlacePart(i, output, part, work);
        if (part.tensor != nullptr && (is_own || is_here))
          work.inputs().push_back(part.tensor);
        if (is_here) {
          if (move.src.bytes > 0) plan.moves.push_back(move);
          continue;
        }
        pieces[part.rank].push_back(is_own ? move.src : move.dst);
        if (is_own) own.push_back(move);
      }
    }
    Pieces places;
    for (const Move& move : own) places.push_back(move.dst);
    const InPlace known =
        call.uncut() && lands_in_rows ? InPlace::kLarge : InPlace::kNothing;
    if (!PlanAllGather(pieces, places,
                       RoundsOfAllGather(pieces, call.topology(), known),
                       call.topology(), plan)) {
      std::copy_if(own.begin(), own.end(), std::back_inserter(plan.moves),
                   [](const Move& move) { return move.src.bytes > 0; });
    }
    return absl::OkStatus();
  }

  // Adds an input of the output's shape, whose every element is the pad.
  absl::Status AddPad(const JoinedTree::Output& output, const Tensor& whole,
                      Work& work) {
    if (!output.pad) return absl::OkStatus();
    TC_ASSIGN_OR_RETURN(const Tree uploaded, Upload(call, *output.pad));
    const Tensor& scalar = *uploaded.leaves()[0].get_if<Tensor>();
    TC_ASSIGN_OR_RETURN(
        pads.emplace_back(),
        call.Fatal(Tensor::Wrap(
            scalar.data(), whole.dtype(), whole.shape(),
            {Dims(whole.ndim(), 0), scalar.location(), scalar.owner()})));
    pad_input = work.inputs().size();
    work.inputs().push_back(&pads.back());
    return absl::OkStatus();
  }

  // From the next input to the part's place in output `index`. It also fills
  // what the part leaves of its rows.
  Move PlacePart(uint32_t index, const JoinedTree::Output& output,
                 const JoinedTree::Part& part, Work& work) {
    const Tensor& tensor = *part.tensor;
    const Tensor& whole = *work.outputs()[index];
    const auto input = static_cast<uint32_t>(work.inputs().size());
    Move move = {{Space::kInput, input, Piece::kWhole, 0, tensor.num_bytes()},
                 {Space::kOutput, index, Piece::kWhole, 0, tensor.num_bytes()}};
    const int dim = output.dim;
    if (dim < 0) {
      lands_in_rows = false;
      return move;
    }
    if (part.rows.size == 0) return NoMove();
    Plan& plan = work.plan();
    Intervals box = WholeBox(tensor.ndim() > 0 ? tensor : whole);
    if (tensor.ndim() > 0 && part.rows.size < box[dim].size) {
      box[dim].size = part.rows.size;
      move.src.box = plan.AddBox(box);
      move.src.bytes = move.dst.bytes = BytesIn(box, tensor.dtype());
      lands_in_rows = false;
    }
    box[dim] = part.rows;
    if (output.step > 1) {
      move.dst.tensor =
          work.AddSliceOfOutput(index, dim, part.rows, output.step);
      box[dim].start = 0;
    }
    move.dst.box = plan.AddBox(box);
    lands_in_rows &= output.step == 1 && !output.pad;
    // Its box is one run of the result only if no dim lies outside it.
    for (int d = 0; d < dim; ++d) {
      lands_in_rows &= box[d].size == 1 ||
                       tensor.num_bytes() < call.topology().traits.direct_bytes;
    }
    // The box grows to the result's, one dim at a time.
    for (int d = 0; output.pad && d < whole.ndim(); ++d) {
      if (d == dim) continue;
      box[d] = {box[d].size, whole.shape()[d] - box[d].size};
      if (const int64_t bytes = BytesIn(box, whole.dtype()); bytes > 0) {
        const uint32_t gap = plan.AddBox(box);
        plan.moves.push_back(
            {{Space::kInput, pad_input, gap, 0, bytes},
             {Space::kOutput, move.dst.tensor, gap, 0, bytes}});
      }
      box[d] = {0, whole.shape()[d]};
    }
    return move;
  }

  Call& call;
  const Tree& tree;
  const ConcatOptions& options;
  const bool has_rows = options.lists == Lists::kRows;
  bool in_place = false;
  std::string pad_text;
  // Each rank's tree: on the device if it is here already, and else its schema.
  std::vector<Tree> trees;
  std::list<Tensor> pads;
  uint32_t pad_input = 0;  // The latest of those.
  // Whether each large part is a run of its result, beside those of other
  // ranks.
  bool lands_in_rows = true;
};

}  // namespace

absl::Status DriveConcat(Call& call, const Tree& tree,
                         const ConcatOptions& options) {
  return Drive<ConcatOperation>(call, tree, options);
}

}  // namespace treecomm::internal
