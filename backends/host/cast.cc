// Long, aligned runs are cast where they lie. Any other box is cut into tiles,
// which the copy kernels gather and scatter around the cast.

#include <algorithm>
#include <cstdint>

#include "treecomm/backends/host/kernels.h"
#include "treecomm/backends/host/vector_cast.h"
#include "treecomm/core/base/float_mode.h"
#include "treecomm/core/base/limits.h"

namespace treecomm::internal {
namespace {

constexpr int64_t kLongRun = 32;
constexpr int64_t kTileElements = 1024;

bool IsAligned(const Cast& cast, absl::Span<const CopyDim> dims) {
  auto src = reinterpret_cast<intptr_t>(cast.src);
  auto dst = reinterpret_cast<intptr_t>(cast.dst);
  for (const CopyDim& dim : dims) {
    src |= dim.src_stride;
    dst |= dim.dst_stride;
  }
  return src % DTypeSize(cast.from) == 0 && dst % DTypeSize(cast.to) == 0;
}

void CastRuns(CastLoop loop, const std::byte* src, std::byte* dst,
              int64_t count, absl::Span<const CopyDim> dims) {
  if (dims.empty()) return loop(src, dst, count);
  for (int64_t i = 0; i < dims[0].size; ++i) {
    CastRuns(loop, src + i * dims[0].src_stride, dst + i * dims[0].dst_stride,
             count, dims.subspan(1));
  }
}

class TiledCast {
 public:
  TiledCast(CastLoop loop, const Cast& cast, absl::Span<const CopyDim> dims)
      : loop_(loop),
        in_size_(DTypeSize(cast.from)),
        out_size_(DTypeSize(cast.to)),
        num_dims_(dims.size() + 1) {
    *std::ranges::copy(dims, dims_).out = {cast.count, in_size_, out_size_};
  }

  // Halves the longest dim until the box is a tile.
  void Run(const std::byte* src, std::byte* dst) {
    const absl::Span<CopyDim> dims(dims_, num_dims_);
    int64_t count = 1;
    for (const CopyDim& dim : dims) count *= dim.size;
    if (count <= kTileElements) return RunTile(src, dst, count);
    CopyDim& longest = *std::ranges::max_element(dims, {}, &CopyDim::size);
    const int64_t size = longest.size;
    const int64_t half = size / 2;
    longest.size = half;
    Run(src, dst);
    longest.size = size - half;
    Run(src + half * longest.src_stride, dst + half * longest.dst_stride);
    longest.size = size;
  }

 private:
  void RunTile(const std::byte* src, std::byte* dst, int64_t count) {
    CopyDim gather[kMaxDims + 1];
    CopyDim scatter[kMaxDims + 1];
    size_t used = 0;
    int64_t inner = count;
    for (const CopyDim& dim : absl::MakeSpan(dims_, num_dims_)) {
      if (dim.size == 1) continue;
      inner /= dim.size;
      gather[used] = {dim.size, dim.src_stride, inner * in_size_};
      scatter[used++] = {dim.size, inner * out_size_, dim.dst_stride};
    }
    CopyOnHost(src, in_, in_size_, {gather, used});
    loop_(in_, out_, count);
    CopyOnHost(out_, dst, out_size_, {scatter, used});
  }

  const CastLoop loop_;
  const int64_t in_size_;
  const int64_t out_size_;
  const size_t num_dims_;
  CopyDim dims_[kMaxDims + 1];
  alignas(64) std::byte in_[kTileElements * sizeof(double)];
  alignas(64) std::byte out_[kTileElements * sizeof(double)];
};

}  // namespace

void RunCastsOnHost(const CopyBatch& batch) {
  const DefaultFloatMode mode;
  for (const Cast& cast : batch.casts()) {
    const CastLoop loop = GetCastLoop(cast.from, cast.to);
    const absl::Span<const CopyDim> dims = batch.dims(cast);
    if ((cast.count >= kLongRun || dims.empty()) && IsAligned(cast, dims)) {
      CastRuns(loop, cast.src, cast.dst, cast.count, dims);
    } else {
      TiledCast(loop, cast, dims).Run(cast.src, cast.dst);
    }
  }
}

}  // namespace treecomm::internal
