#include "treecomm/core/runtime/piece_view.h"

#include <algorithm>

namespace treecomm::internal {

// Covers a row-major range of a view with at most two boxes per dim.
class BoxView::RangeCopier {
 public:
  RangeCopier(const BoxView& view, bool packs, CopyBatch& batch)
      : view_(view), packs_(packs), batch_(batch) {}

  // Bytes `begin` to `end` of the slab at `base`, which has the dims from `d`
  // on and `bytes` in all.
  void Copy(std::byte* base, size_t d, int64_t bytes, int64_t begin,
            int64_t end, std::byte* flat) {
    if (begin == end) return;
    if (d == view_.dims_.size()) {
      AddRows(base, d, 1, flat);
      return;
    }
    const Dim dim = view_.dims_[d];
    const int64_t row_bytes = bytes / dim.size;
    while (begin < end) {
      const int64_t row = begin / row_bytes;
      const int64_t skipped = begin - row * row_bytes;
      const int64_t rows = skipped == 0 ? (end - begin) / row_bytes : 0;
      const int64_t taken = rows > 0
                                ? rows * row_bytes
                                : std::min(row_bytes - skipped, end - begin);
      if (rows > 0) {
        AddRows(base + row * dim.stride, d, rows, flat);
      } else {
        Copy(base + row * dim.stride, d + 1, row_bytes, skipped,
             skipped + taken, flat);
      }
      begin += taken;
      flat += taken;
    }
  }

 private:
  void AddRows(std::byte* base, size_t d, int64_t rows, std::byte* flat) {
    absl::InlinedVector<CopyDim, 6> dims;
    int64_t flat_stride = view_.element_bytes_;
    for (size_t i = view_.dims_.size(); i-- > d;) {
      const int64_t size = i == d ? rows : view_.dims_[i].size;
      const int64_t stride = view_.dims_[i].stride;
      dims.push_back(packs_ ? CopyDim{size, stride, flat_stride}
                            : CopyDim{size, flat_stride, stride});
      flat_stride *= size;
    }
    batch_.AddStrided(packs_ ? base : flat, packs_ ? flat : base,
                      view_.element_bytes_, dims);
  }

  const BoxView& view_;
  const bool packs_;
  CopyBatch& batch_;
};

BoxView::BoxView(const Tensor& tensor, const Interval* box)
    : data_(TensorAccess::data(tensor)),
      element_bytes_(DTypeSize(tensor.dtype())),
      bytes_(element_bytes_) {
  const Dims strides = tensor.strides();
  for (int d = 0; d < tensor.ndim(); ++d) {
    const int64_t stride = strides[d] * element_bytes_;
    const int64_t size = box != nullptr ? box[d].size : tensor.shape()[d];
    if (box != nullptr) data_ += box[d].start * stride;
    if (size != 1) dims_.push_back({size, stride});
    bytes_ *= size;
  }
}

bool BoxView::is_contiguous() const {
  int64_t expected = element_bytes_;
  for (size_t d = dims_.size(); d-- > 0;) {
    if (dims_[d].stride != expected) return false;
    expected *= dims_[d].size;
  }
  return true;
}

void BoxView::Pack(int64_t offset, int64_t bytes, std::byte* flat,
                   CopyBatch& batch) const {
  RangeCopier(*this, true, batch)
      .Copy(data_, 0, bytes_, offset, offset + bytes, flat);
}

void BoxView::Unpack(int64_t offset, int64_t bytes, std::byte* flat,
                     CopyBatch& batch) const {
  RangeCopier(*this, false, batch)
      .Copy(data_, 0, bytes_, offset, offset + bytes, flat);
}

void BoxView::CopyTo(const BoxView& dst, CopyBatch& batch) const {
  absl::InlinedVector<CopyDim, 6> dims;
  for (size_t d = 0; d < dims_.size(); ++d) {
    dims.push_back({dims_[d].size, dims_[d].stride, dst.dims_[d].stride});
  }
  // Outputs overlap only the input that they are.
  if (data_ != dst.data_)
    batch.AddStrided(data_, dst.data_, element_bytes_, dims);
}

}  // namespace treecomm::internal
