#include "treecomm/core/backend/copy_batch.h"

#include <algorithm>

namespace treecomm {

void CopyBatch::AddStrided(const std::byte* src, std::byte* dst,
                           int64_t element_bytes,
                           absl::Span<const CopyDim> dims) {
  if (std::any_of(dims.begin(), dims.end(),
                  [](const CopyDim& dim) { return dim.size == 0; })) {
    return;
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
  int64_t run_bytes = element_bytes;
  if (end > first && dims_[end - 1].src_stride == run_bytes &&
      dims_[end - 1].dst_stride == run_bytes) {
    run_bytes *= dims_[--end].size;
  }
  dims_.resize(end);
  copies_.push_back({src, dst, run_bytes, static_cast<uint32_t>(first),
                     static_cast<uint32_t>(end - first)});
}

}  // namespace treecomm
