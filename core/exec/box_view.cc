#include "treecomm/core/exec/box_view.h"

#include <algorithm>

namespace treecomm::internal {

// Covers a row-major range of two views of one shape with at most two boxes per
// dim. It takes offsets from a base, since a flat buffer holds only the range.
class BoxView::RangeCopier {
 public:
  struct Side {
    const BoxView& view;
    std::byte* base;
  };

  RangeCopier(Side src, Side dst, CopyBatch& batch)
      : src_(src), dst_(dst), batch_(batch) {}

  // Bytes `begin` to `end` of a slab, which has the dims from `d` on and
  // `bytes` in all.
  void Copy(int64_t src_at, int64_t dst_at, size_t d, int64_t bytes,
            int64_t begin, int64_t end) {
    if (begin == end) return;
    if (d == src_.view.dims_.size()) {
      AddRows(src_at, dst_at, d, 1);
      return;
    }
    const int64_t row_bytes = bytes / src_.view.dims_[d].size;
    while (begin < end) {
      const int64_t row = begin / row_bytes;
      const int64_t skipped = begin - row * row_bytes;
      const int64_t rows = skipped == 0 ? (end - begin) / row_bytes : 0;
      const int64_t taken = rows > 0
                                ? rows * row_bytes
                                : std::min(row_bytes - skipped, end - begin);
      const int64_t src_row = src_at + row * src_.view.dims_[d].stride;
      const int64_t dst_row = dst_at + row * dst_.view.dims_[d].stride;
      if (rows > 0) {
        AddRows(src_row, dst_row, d, rows);
      } else {
        Copy(src_row, dst_row, d + 1, row_bytes, skipped, skipped + taken);
      }
      begin += taken;
    }
  }

 private:
  void AddRows(int64_t src_at, int64_t dst_at, size_t d, int64_t rows) {
    absl::InlinedVector<CopyDim, 6> dims;
    for (size_t i = d; i < src_.view.dims_.size(); ++i) {
      dims.push_back({i == d ? rows : src_.view.dims_[i].size,
                      src_.view.dims_[i].stride, dst_.view.dims_[i].stride});
    }
    batch_.AddElements(src_.base + src_at, src_.view.dtype_, dst_.base + dst_at,
                       dst_.view.dtype_, dims);
  }

  const Side src_;
  const Side dst_;
  CopyBatch& batch_;
};

BoxView::BoxView(const Tensor& tensor, const Interval* box,
                 std::optional<DType> cast)
    : data_(TensorAccess::data(tensor)),
      dtype_(tensor.dtype()),
      flat_dtype_(cast.value_or(dtype_)),
      bytes_(DTypeSize(flat_dtype_)) {
  const Dims strides = tensor.strides();
  for (int d = 0; d < tensor.ndim(); ++d) {
    const int64_t stride = strides[d] * DTypeSize(dtype_);
    const int64_t size = box != nullptr ? box[d].size : tensor.shape()[d];
    if (box != nullptr) data_ += box[d].start * stride;
    if (size != 1) dims_.push_back({size, stride});
    bytes_ *= size;
  }
}

bool BoxView::is_contiguous() const {
  int64_t expected = DTypeSize(dtype_);
  for (size_t d = dims_.size(); d-- > 0;) {
    if (dims_[d].stride != expected) return false;
    expected *= dims_[d].size;
  }
  return true;
}

BoxView BoxView::Flat() const {
  BoxView flat = *this;
  flat.dtype_ = flat_dtype_;
  int64_t stride = DTypeSize(flat_dtype_);
  for (size_t d = dims_.size(); d-- > 0;) {
    flat.dims_[d].stride = stride;
    stride *= dims_[d].size;
  }
  return flat;
}

void BoxView::Pack(int64_t offset, int64_t bytes, std::byte* flat,
                   CopyBatch& batch) const {
  RangeCopier({*this, data_}, {Flat(), flat}, batch)
      .Copy(0, -offset, 0, bytes_, offset, offset + bytes);
}

void BoxView::Unpack(int64_t offset, int64_t bytes, std::byte* flat,
                     CopyBatch& batch) const {
  RangeCopier({Flat(), flat}, {*this, data_}, batch)
      .Copy(-offset, 0, 0, bytes_, offset, offset + bytes);
}

void BoxView::CopyTo(const BoxView& dst, int64_t offset, int64_t bytes,
                     CopyBatch& batch) const {
  // Outputs overlap only the input that they are.
  if (data_ == dst.data_) return;
  RangeCopier({*this, data_}, {dst, dst.data_}, batch)
      .Copy(0, 0, 0, bytes_, offset, offset + bytes);
}

}  // namespace treecomm::internal
