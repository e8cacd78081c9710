#include "treecomm/core/exec/scattered_pieces.h"

#include <algorithm>

namespace treecomm::internal {

void ScatteredPieces::Reset(Device& host) {
  host_ = &host;
  parts_.clear();
  views_.clear();
}

void ScatteredPieces::Add(std::byte* data, int64_t bytes) {
  parts_.push_back({size() + bytes, data, 0, kNoView});
}

void ScatteredPieces::Add(const BoxView& view, int64_t offset, int64_t bytes) {
  parts_.push_back(
      {size() + bytes, nullptr, offset, static_cast<int>(views_.size())});
  views_.push_back(view);
}

void ScatteredPieces::Read(int64_t offset, int64_t bytes, std::byte* to) const {
  Copy(offset, bytes, to, /*to_flat=*/true);
}

void ScatteredPieces::Write(int64_t offset, int64_t bytes,
                            const std::byte* from) const {
  Copy(offset, bytes, const_cast<std::byte*>(from), /*to_flat=*/false);
}

void ScatteredPieces::Copy(int64_t offset, int64_t bytes, std::byte* flat,
                           bool to_flat) const {
  copies_.Clear();
  auto part = std::ranges::upper_bound(parts_, offset, {}, &Part::end);
  int64_t skipped = offset - (part == parts_.begin() ? 0 : part[-1].end);
  for (const int64_t end = offset + bytes; offset < end; ++part, skipped = 0) {
    const int64_t count = std::min(part->end, end) - offset;
    if (part->data != nullptr) {
      std::byte* const run = part->data + skipped;
      copies_.Add(to_flat ? run : flat, to_flat ? flat : run, count);
    } else if (part->view != kNoView && to_flat) {
      views_[part->view].Pack(part->view_offset + skipped, count, flat,
                              copies_);
    } else if (part->view != kNoView) {
      views_[part->view].Unpack(part->view_offset + skipped, count, flat,
                                copies_);
    }
    offset += count;
    flat += count;
  }
  // A copy within host memory cannot fail.
  if (!copies_.empty()) host_->Run(copies_).IgnoreError();
}

}  // namespace treecomm::internal
