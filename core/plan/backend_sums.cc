#include "treecomm/core/plan/backend_sums.h"

#include <algorithm>
#include <iterator>

#include "treecomm/core/plan/packing.h"

namespace treecomm::internal {

void BackendSums::ToEach(DType dtype, absl::Span<const Term> terms,
                         bool may_stage) {
  bool even = std::ssize(terms) == topology_.size;
  bool in_order = true;
  bool small = true;
  for (int i = 0; i < std::ssize(terms); ++i) {
    even &= terms[i].src.bytes == terms[0].src.bytes;
    in_order &= terms[i].rank == i;
    small &= terms[i].src.bytes < topology_.traits.direct_bytes;
  }
  if (topology_.traits.has_reduce_scatter && small) {
    std::vector<Term>& collected = collected_[dtype].to_each;
    collected.insert(collected.end(), terms.begin(), terms.end());
  } else if (topology_.traits.has_reduce_scatter && even &&
             (in_order || may_stage)) {
    AddReduceScatter(dtype, terms);
  } else {
    for (const Term& term : terms) {
      round_.Sum(term.rank, dtype, {term.src}, {term.dst});
    }
  }
}

void BackendSums::ToAll(DType dtype, const Piece& src, const Piece& dst) {
  if (src.bytes >= topology_.traits.direct_bytes) {
    return round_.Sum(std::nullopt, dtype, {src}, {dst});
  }
  collected_[dtype].src.push_back(src);
  collected_[dtype].dst.push_back(dst);
}

void BackendSums::Flush() {
  for (const auto& [dtype, sums] : collected_) {
    if (!sums.to_each.empty()) AddReduceScatter(dtype, sums.to_each);
    if (!sums.src.empty()) round_.Sum(std::nullopt, dtype, sums.src, sums.dst);
  }
  collected_.clear();
}

void BackendSums::AddReduceScatter(DType dtype, absl::Span<const Term> terms) {
  std::vector<Pieces> parts(topology_.size);
  Pieces dst;
  for (const Term& term : terms) {
    parts[term.rank].push_back(term.src);
    if (term.rank == topology_.rank) dst.push_back(term.dst);
  }
  int64_t bytes = 0;
  for (const Pieces& part : parts) bytes = std::max(bytes, TotalBytes(part));
  // Large parts are not staged for the sake of alignment.
  if (bytes < topology_.traits.direct_bytes)
    bytes = AlignUp(bytes, kPackAlignment);
  Round& round = round_.round();
  Pieces src;
  for (int rank = 0; rank < topology_.size; ++rank) {
    src.insert(src.end(), parts[rank].begin(), parts[rank].end());
    const int64_t padding = bytes - TotalBytes(parts[rank]);
    if (padding == 0) continue;
    src.push_back(Piece::Padding(padding));
    round.padding_sent += padding;
    if (rank != topology_.rank) continue;
    dst.push_back(Piece::Padding(padding));
    round.padding_received += padding;
  }
  round.messages.push_back({Transfer::Kind::kReduceScatter, 0, bytes,
                            plan_.AddPieces(src), plan_.AddPieces(dst), dtype});
}

}  // namespace treecomm::internal
