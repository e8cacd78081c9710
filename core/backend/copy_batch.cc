#include "treecomm/core/backend/copy_batch.h"

#include <algorithm>

namespace treecomm {

int64_t CopyBatch::AddDims(const std::byte*& src, int64_t src_size,
                           std::byte*& dst, int64_t dst_size,
                           absl::Span<const CopyDim> dims) {
  if (std::any_of(dims.begin(), dims.end(),
                  [](const CopyDim& dim) { return dim.size == 0; })) {
    return 0;
  }
  const size_t first = dims_.size();
  for (CopyDim dim : dims) {
    if (dim.size == 1) continue;
    if (dim.dst_stride < 0) {  // Walk both sides backwards instead.
      src += (dim.size - 1) * dim.src_stride;
      dst += (dim.size - 1) * dim.dst_stride;
      dim = {dim.size, -dim.src_stride, -dim.dst_stride};
    }
    dims_.push_back(dim);
  }
  std::sort(dims_.begin() + static_cast<ptrdiff_t>(first), dims_.end(),
            [](const CopyDim& a, const CopyDim& b) {
              return a.dst_stride > b.dst_stride;
            });

  size_t end = first;
  for (size_t i = first; i < dims_.size(); ++i) {
    const CopyDim inner = dims_[i];
    if (end > first &&
        dims_[end - 1].src_stride == inner.size * inner.src_stride &&
        dims_[end - 1].dst_stride == inner.size * inner.dst_stride) {
      dims_[end - 1] = {dims_[end - 1].size * inner.size, inner.src_stride,
                        inner.dst_stride};
    } else {
      dims_[end++] = inner;
    }
  }
  int64_t count = 1;
  if (end > first && dims_[end - 1].src_stride == src_size &&
      dims_[end - 1].dst_stride == dst_size) {
    count = dims_[--end].size;
  }
  dims_.resize(end);
  return count;
}

void CopyBatch::AddStrided(const std::byte* src, std::byte* dst,
                           int64_t element_bytes,
                           absl::Span<const CopyDim> dims) {
  const auto first = static_cast<uint32_t>(dims_.size());
  const int64_t count = AddDims(src, element_bytes, dst, element_bytes, dims);
  if (count == 0) return;
  copies_.push_back({src, dst, count * element_bytes, first,
                     static_cast<uint32_t>(dims_.size()) - first});
}

void CopyBatch::AddElements(const std::byte* src, DType from, std::byte* dst,
                            DType to, absl::Span<const CopyDim> dims) {
  if (from == to) return AddStrided(src, dst, DTypeSize(from), dims);
  const auto first = static_cast<uint32_t>(dims_.size());
  const int64_t count = AddDims(src, DTypeSize(from), dst, DTypeSize(to), dims);
  if (count == 0) return;
  casts_.push_back({src, dst, count, first,
                    static_cast<uint32_t>(dims_.size()) - first, from, to});
}

}  // namespace treecomm
