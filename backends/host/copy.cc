// A strided copy is run as a stack of planes. The columns of a plane are the
// dim that moves least in the destination; its rows are the one that moves
// least in the source, if that is another, and else the next dim out.
//
// The vectors here are the 16 bytes that every CPU has, so nothing is
// dispatched at run time.

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "treecomm/backends/host/kernels.h"
#include "treecomm/core/base/limits.h"

HWY_BEFORE_NAMESPACE();
namespace treecomm::internal {
namespace {

constexpr int64_t kVectorBytes = 16;
constexpr int64_t kCacheLineBytes = 64;
// What a transposition works on at a time.
constexpr int64_t kTileBytes = int64_t{16} << 10;
constexpr int64_t kLongRunBytes = 1024;
// More than the share of the caches that a core can count on.
constexpr int64_t kStreamedBytes = int64_t{8} << 20;
// Fewer steps than this make a poor inner loop.
constexpr int64_t kShortDim = 8;

// For N to 2 * N bytes.
template <int N>
HWY_INLINE void CopyBothEnds(const std::byte* src, std::byte* dst,
                             int64_t bytes) {
  std::memcpy(dst, src, N);
  std::memcpy(dst + bytes - N, src + bytes - N, N);
}

HWY_INLINE void CopyRun(const std::byte* src, std::byte* dst, int64_t bytes) {
  if (bytes > 64) {
    std::memcpy(dst, src, bytes);
  } else if (bytes > 16) {
    bytes > 32 ? CopyBothEnds<32>(src, dst, bytes)
               : CopyBothEnds<16>(src, dst, bytes);
  } else if (bytes >= 4) {
    bytes >= 8 ? CopyBothEnds<8>(src, dst, bytes)
               : CopyBothEnds<4>(src, dst, bytes);
  } else {
    bytes >= 2 ? CopyBothEnds<2>(src, dst, bytes)
               : CopyBothEnds<1>(src, dst, bytes);
  }
}

struct Plane {
  // The part from (row, col) on, of at most the given size.
  Plane Part(int64_t row, int64_t col, int64_t max_rows,
             int64_t max_cols) const {
    Plane part = *this;
    part.src += row * rows.src_stride + col * cols.src_stride;
    part.dst += row * rows.dst_stride + col * cols.dst_stride;
    part.rows.size = std::min(max_rows, rows.size - row);
    part.cols.size = std::min(max_cols, cols.size - col);
    return part;
  }

  Plane Flipped() const { return {src, dst, run_bytes, cols, rows}; }

  const std::byte* src;
  std::byte* dst;
  int64_t run_bytes;
  CopyDim rows;
  CopyDim cols;
};

// In the templates below, N is `run_bytes`, or 0 for a size known at run time.

#if HWY_TARGET != HWY_SCALAR && !HWY_HAVE_SCALABLE && !HWY_TARGET_IS_SVE

namespace hn = hwy::HWY_NAMESPACE;

template <int N>
constexpr bool kHasVectors = N > 0 && N < kVectorBytes;

template <int N>
struct Vectors {
  using Lane = hwy::UnsignedFromSize<N>;
  using Tag = hn::Full128<Lane>;
  using Bytes = hn::Full128<uint8_t>;
  using Vec = hn::Vec<Tag>;
  static constexpr int kLanes = kVectorBytes / N;

  static HWY_INLINE Vec Load(const std::byte* src) {
    return hn::BitCast(
        Tag(), hn::LoadU(Bytes(), reinterpret_cast<const uint8_t*>(src)));
  }
  static HWY_INLINE void Store(Vec vector, std::byte* dst) {
    hn::StoreU(hn::BitCast(Bytes(), vector), Bytes(),
               reinterpret_cast<uint8_t*>(dst));
  }

  // Copies whole vectors of a line that repeats one element or runs backwards.
  // Returns how many elements that was.
  static HWY_INLINE int64_t CopyLine(const std::byte* src, std::byte* dst,
                                     const CopyDim& dim) {
    const int64_t count = dim.size & -int64_t{kLanes};
    if (dim.src_stride == 0) {
      Lane element;
      std::memcpy(&element, src, N);
      const Vec vector = hn::Set(Tag(), element);
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; i += kLanes) Store(vector, dst + i * N);
      return count;
    }
    if (dim.src_stride != -N) return 0;
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; i += kLanes) {
      Store(hn::Reverse(Tag(), Load(src - (i + kLanes - 1) * N)), dst + i * N);
    }
    return count;
  }

  // A square of kLanes elements a side. Each round of perfect shuffles moves
  // one bit of an element's row number into its column number.
  static HWY_INLINE void Transpose(const std::byte* src, int64_t src_stride,
                                   std::byte* dst, int64_t dst_stride) {
    Vec lines[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) lines[i] = Load(src + i * src_stride);
#pragma GCC unroll 4
    for (int round = 0; (1 << round) < kLanes; ++round) {
      Vec next[kLanes];
#pragma GCC unroll 8
      for (int i = 0; i < kLanes / 2; ++i) {
        const Vec other = lines[i + kLanes / 2];
        next[2 * i] = hn::InterleaveLower(Tag(), lines[i], other);
        next[2 * i + 1] = hn::InterleaveUpper(Tag(), lines[i], other);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) lines[i] = next[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) Store(lines[i], dst + i * dst_stride);
  }
};

#else

template <int N>
constexpr bool kHasVectors = false;
template <int N>
struct Vectors;

#endif

// Row after row.
template <int N>
HWY_NOINLINE void CopyRows(const Plane plane) {
  const CopyDim cols = plane.cols;
  for (int64_t row = 0; row < plane.rows.size; ++row) {
    const std::byte* src = plane.src + row * plane.rows.src_stride;
    std::byte* dst = plane.dst + row * plane.rows.dst_stride;
    int64_t col = 0;
    if constexpr (kHasVectors<N>) {
      if (cols.dst_stride == N) col = Vectors<N>::CopyLine(src, dst, cols);
    }
    if constexpr (N == 0) {
      for (; col < cols.size; ++col) {
        CopyRun(src + col * cols.src_stride, dst + col * cols.dst_stride,
                plane.run_bytes);
      }
    } else {
#pragma GCC unroll 4
      for (int64_t i = col; i < cols.size; ++i) {
        std::memcpy(dst + i * cols.dst_stride, src + i * cols.src_stride, N);
      }
    }
  }
}

// A plane whose source is read column after column.
template <int N>
HWY_NOINLINE void CopyColumns(const Plane plane) {
  if constexpr (kHasVectors<N>) {
    constexpr int64_t kSide = Vectors<N>::kLanes;
    const int64_t rows = plane.rows.size;
    const int64_t cols = plane.cols.size;
    if (plane.rows.src_stride == N && plane.cols.dst_stride == N &&
        rows >= kSide && cols >= kSide) {
      const int64_t src_stride = plane.cols.src_stride;
      const int64_t dst_stride = plane.rows.dst_stride;
      // The last square in each direction overlaps the one before it.
      for (int64_t c = 0; c < cols; c += kSide) {
        const int64_t col = std::min(c, cols - kSide);
        for (int64_t r = 0; r < rows; r += kSide) {
          const int64_t row = std::min(r, rows - kSide);
          Vectors<N>::Transpose(
              plane.src + col * src_stride + row * N, src_stride,
              plane.dst + row * dst_stride + col * N, dst_stride);
        }
      }
      return;
    }
  }
  const bool rows_are_few =
      plane.rows.size < kShortDim && plane.rows.size < plane.cols.size;
  CopyRows<N>(rows_are_few ? plane : plane.Flipped());
}

// Asks for `lines` stretches of `size` steps each. They are too short for the
// CPU to see coming. Inlined, because GCC drops calls that only prefetch.
HWY_INLINE void Prefetch(const std::byte* first, int64_t lines,
                         int64_t line_stride, int64_t size, int64_t stride) {
  const int64_t skip = std::max<int64_t>(
      kCacheLineBytes / std::max<int64_t>(std::abs(stride), 1), 1);
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t i = 0; i < size; i += skip) {
      __builtin_prefetch(first + line * line_stride + i * stride, 0, 2);
    }
  }
}

// Goes through a buffer, so that each side is walked along its cache lines.
// Otherwise strides that are powers of two put all lines in one cache set.
template <int N>
HWY_NOINLINE void CopyTileBuffered(const Plane& tile) {
  alignas(kCacheLineBytes) std::byte buffer[kTileBytes];
  const int64_t row_bytes = tile.cols.size * tile.run_bytes;
  Prefetch(tile.src, tile.cols.size, tile.cols.src_stride, tile.rows.size,
           tile.rows.src_stride);
  Prefetch(tile.dst, tile.rows.size, tile.rows.dst_stride, tile.cols.size,
           tile.cols.dst_stride);
  Plane in = tile;
  in.dst = buffer;
  in.rows.dst_stride = row_bytes;
  in.cols.dst_stride = tile.run_bytes;
  CopyColumns<N>(in);
  if (tile.cols.dst_stride == tile.run_bytes) {
    for (int64_t row = 0; row < tile.rows.size; ++row) {
      CopyRun(buffer + row * row_bytes, tile.dst + row * tile.rows.dst_stride,
              row_bytes);
    }
    return;
  }
  Plane out = tile;
  out.src = buffer;
  out.rows.src_stride = row_bytes;
  out.cols.src_stride = tile.run_bytes;
  CopyRows<N>(out);
}

template <int N>
void CopyTiled(const Plane& plane) {
  const int64_t area = kTileBytes / (N > 0 ? N : plane.run_bytes);
  if (plane.rows.size * plane.cols.size <= area) return CopyColumns<N>(plane);
  const int64_t side = area >= 8192 ? 128 : area >= 2048 ? 64 : 16;
  // A thin plane gets long tiles.
  const int64_t cols =
      std::min(plane.cols.size, std::max(side, area / plane.rows.size));
  const int64_t rows = std::min(plane.rows.size, area / cols);
  const bool thin = std::min(rows, cols) < kShortDim;
  for (int64_t row = 0; row < plane.rows.size; row += rows) {
    for (int64_t col = 0; col < plane.cols.size; col += cols) {
      const Plane tile = plane.Part(row, col, rows, cols);
      thin ? CopyColumns<N>(tile) : CopyTileBuffered<N>(tile);
    }
  }
}

template <int N>
void CopyStrided(const Copy& copy, absl::Span<const CopyDim> dims) {
  Plane plane = {copy.src, copy.dst, copy.run_bytes, {1, 0, 0}, dims.back()};
  if (dims.size() == 1) return CopyRows<N>(plane);

  const size_t num_outer = dims.size() - 2;
  size_t rows = num_outer;
  bool tiled = false;
  if (copy.run_bytes < kCacheLineBytes) {
    int64_t least = std::abs(plane.cols.src_stride);
    for (size_t d = 0; d <= num_outer; ++d) {
      const int64_t stride = std::abs(dims[d].src_stride);
      if (stride == 0 || stride >= least) continue;
      least = stride;
      rows = d;
      tiled = true;
    }
    tiled |= plane.cols.size < kShortDim && dims[rows].size >= kShortDim;
  }
  plane.rows = dims[rows];

  int64_t index[kMaxDims];
  std::fill_n(index, num_outer, 0);
  while (true) {
    tiled ? CopyTiled<N>(plane) : CopyRows<N>(plane);
    for (size_t d = num_outer;;) {
      if (d-- == 0) return;
      const CopyDim& dim = dims[d < rows ? d : d + 1];
      const int64_t steps = ++index[d] < dim.size ? 1 : 1 - dim.size;
      plane.src += steps * dim.src_stride;
      plane.dst += steps * dim.dst_stride;
      if (steps == 1) break;
      index[d] = 0;
    }
  }
}

HWY_NOINLINE void CopyAnyStrided(const Copy& copy,
                                 absl::Span<const CopyDim> dims) {
  switch (copy.run_bytes) {
    case 1:
      return CopyStrided<1>(copy, dims);
    case 2:
      return CopyStrided<2>(copy, dims);
    case 4:
      return CopyStrided<4>(copy, dims);
    case 8:
      return CopyStrided<8>(copy, dims);
    case 16:
      return CopyStrided<16>(copy, dims);
    default:
      return CopyStrided<0>(copy, dims);
  }
}

// Writes past the caches, which spares reading the destination first. The
// hardware cannot foresee the next run, which is `ahead` bytes on.
void StreamRun(const std::byte* src, std::byte* dst, int64_t bytes,
               int64_t ahead) {
  const auto head =
      static_cast<int64_t>(-reinterpret_cast<uintptr_t>(dst) % kCacheLineBytes);
  std::memcpy(dst, src, head);
  const hwy::HWY_NAMESPACE::CappedTag<uint8_t, kVectorBytes> tag;
  const auto lanes = static_cast<int64_t>(Lanes(tag));
  int64_t at = head;
  for (; at + kCacheLineBytes <= bytes; at += kCacheLineBytes) {
    if (ahead != 0) hwy::Prefetch(src + at + ahead);
#pragma GCC unroll 4
    for (int64_t i = 0; i < kCacheLineBytes; i += lanes) {
      Stream(LoadU(tag, reinterpret_cast<const uint8_t*>(src + at + i)), tag,
             reinterpret_cast<uint8_t*>(dst + at + i));
    }
  }
  std::memcpy(dst + at, src + at, bytes - at);
}

void StreamRuns(const std::byte* src, std::byte* dst, int64_t bytes,
                absl::Span<const CopyDim> dims) {
  if (dims.empty()) return StreamRun(src, dst, bytes, 0);
  const auto [size, src_stride, dst_stride] = dims[0];
  for (int64_t i = 0; i < size; ++i) {
    if (dims.size() > 1) {
      StreamRuns(src + i * src_stride, dst + i * dst_stride, bytes,
                 dims.subspan(1));
    } else {
      StreamRun(src + i * src_stride, dst + i * dst_stride, bytes,
                i + 1 < size && bytes <= kTileBytes ? src_stride : 0);
    }
  }
}

// memcpy streams a run that the caches could not hold, but it cannot know that
// many runs together are as much.
void CopyLongRuns(const CopyBatch& batch, int64_t total_bytes) {
  const bool streams = kHostCanStream && total_bytes >= kStreamedBytes;
  for (const Copy& copy : batch.copies()) {
    if (copy.run_bytes < kLongRunBytes) continue;
    if (streams) {
      StreamRuns(copy.src, copy.dst, copy.run_bytes, batch.dims(copy));
    } else if (copy.num_dims == 0) {
      std::memcpy(copy.dst, copy.src, copy.run_bytes);
    } else {
      CopyAnyStrided(copy, batch.dims(copy));
    }
  }
  if (streams) hwy::FlushStream();
}

}  // namespace

void StreamOnHost(const std::byte* src, std::byte* dst, int64_t bytes) {
  StreamRun(src, dst, bytes, 0);
  hwy::FlushStream();  // Release order does not cover these stores.
}

void CopyOnHost(const std::byte* src, std::byte* dst, int64_t run_bytes,
                absl::Span<const CopyDim> dims) {
  if (!dims.empty() && dims.back().src_stride == run_bytes &&
      dims.back().dst_stride == run_bytes) {
    run_bytes *= dims.back().size;
    dims.remove_suffix(1);
  }
  if (dims.empty()) return CopyRun(src, dst, run_bytes);
  CopyAnyStrided({src, dst, run_bytes, 0, 0}, dims);
}

void RunOnHost(const CopyBatch& batch) {
  if (!batch.casts().empty()) RunCastsOnHost(batch);
  int64_t long_runs = 0;
  for (const Copy& copy : batch.copies()) {
    if (copy.run_bytes >= kLongRunBytes) {
      int64_t bytes = copy.run_bytes;
      for (const CopyDim& dim : batch.dims(copy)) bytes *= dim.size;
      long_runs += bytes;
    } else if (copy.num_dims == 0) [[likely]] {
      CopyRun(copy.src, copy.dst, copy.run_bytes);
    } else {
      CopyAnyStrided(copy, batch.dims(copy));
    }
  }
  if (long_runs > 0) CopyLongRuns(batch, long_runs);
}

}  // namespace treecomm::internal
HWY_AFTER_NAMESPACE();
