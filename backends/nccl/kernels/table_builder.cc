#include "treecomm/backends/nccl/kernels/table_builder.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"

namespace treecomm::internal::gpu {
namespace {

// By the logarithm of the word size.
constexpr uint32_t kUnitsPerTile[] = {
    kTileUnits<1>, kTileUnits<2>, kTileUnits<4>, kTileUnits<8>, kTileUnits<16>};
constexpr uint32_t kEdges[] = {kTransposeEdge<1>, kTransposeEdge<2>,
                               kTransposeEdge<4>, kTransposeEdge<8>};
// A thinner matrix would leave most of each tile empty.
constexpr int64_t kLeastTransposed = 8;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

uint64_t Address(const std::byte* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// The logarithm of the widest word that divides `bits`.
int LogUnit(uint64_t bits) { return std::countr_zero(bits | kWidest); }

template <typename Task, typename Extra>
struct TableParts {
  void Add(const Task& task, int64_t tiles) {
    first_tiles.push_back(static_cast<uint32_t>(num_tiles));
    tasks.push_back(task);
    num_tiles += tiles;
  }

  absl::StatusOr<Table> Join(Kernel kernel) const {
    const size_t tasks_offset = (first_tiles.size() + 3) / 4 * 16;
    const size_t extras_offset = tasks_offset + tasks.size() * sizeof(Task);
    const size_t bytes = extras_offset + extras.size() * sizeof(Extra);
    constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
    if (num_tiles > kLimit || bytes > size_t{kLimit}) {
      return absl::ResourceExhaustedError(
          "the batch is too large for one kernel launch");
    }
    Table table = {
        .kernel = kernel,
        .args = {.table_bytes = static_cast<uint32_t>(bytes),
                 .num_tiles = static_cast<uint32_t>(num_tiles),
                 .num_tasks = static_cast<uint32_t>(tasks.size()),
                 .tasks_offset = static_cast<uint32_t>(tasks_offset),
                 .extras_offset = static_cast<uint32_t>(extras_offset)}};
    std::byte* out = table.args.inline_table;
    if (bytes > kInlineTableBytes) {
      table.overflow.resize(bytes);
      out = table.overflow.data();
    }
    const auto write = [out](size_t offset, const auto& part) {
      if (part.empty()) return;
      std::memcpy(out + offset, part.data(), part.size() * sizeof(part[0]));
    };
    write(0, first_tiles);
    write(tasks_offset, tasks);
    write(extras_offset, extras);
    return table;
  }

  std::vector<uint32_t> first_tiles;
  std::vector<Task> tasks;
  std::vector<Extra> extras;
  int64_t num_tiles = 0;
};

using CopyParts = TableParts<CopyTask, TableDim>;
using InnerFirstDims = absl::InlinedVector<CopyDim, 6>;

TableDim ToTableDim(const CopyDim& dim) {
  const auto size = static_cast<uint64_t>(dim.size);
  const auto shift = static_cast<uint32_t>(std::bit_width(size - 1));
  const uint64_t magic = (((uint64_t{1} << shift) - size) << 32) / size + 1;
  return {dim.src_stride, dim.dst_stride, static_cast<uint32_t>(size),
          static_cast<uint32_t>(magic), shift};
}

// Loose bytes bring both sides to a boundary, so only their distance matters.
void AddPlain(const Copy& copy, int64_t max_units, CopyParts& parts) {
  const int log_unit = LogUnit(Address(copy.src) ^ Address(copy.dst));
  const int64_t unit = int64_t{1} << log_unit;
  for (int64_t done = 0; done < copy.run_bytes;) {
    const int64_t left = copy.run_bytes - done;
    const int64_t head = std::min(
        left, static_cast<int64_t>(-Address(copy.dst + done) & (unit - 1)));
    const int64_t units = std::min(max_units, (left - head) >> log_unit);
    const int64_t rest = left - head - units * unit;
    const int64_t tail = rest < unit ? rest : 0;
    parts.Add({.src = copy.src + done + head,
               .dst = copy.dst + done + head,
               .units = static_cast<uint32_t>(units),
               .unit = static_cast<uint8_t>(unit),
               .form = CopyTask::Form::kPlain,
               .head = static_cast<uint8_t>(head),
               .tail = static_cast<uint8_t>(tail)},
              std::max<int64_t>(1, DivideUp(units, kUnitsPerTile[log_unit])));
    done += head + units * unit + tail;
  }
}

// Moves the source's fast dim to second place, if it is not the destination's
// and tiles of the two would pay.
bool ArrangeTranspose(int64_t unit, InnerFirstDims& dims) {
  if (unit > kWidestTransposed || dims[0].size < kLeastTransposed) return false;
  size_t fast = 0;
  for (size_t d = 1; d < dims.size(); ++d) {
    if (dims[d].src_stride != 0 && dims[d].size >= kLeastTransposed &&
        std::abs(dims[d].src_stride) < std::abs(dims[fast].src_stride)) {
      fast = d;
    }
  }
  if (fast != 0) std::swap(dims[1], dims[fast]);
  return fast != 0;
}

// `task` has the addresses, the unit and the form.
void AddBox(CopyTask task, InnerFirstDims dims, int64_t max_units,
            CopyParts& parts) {
  int64_t units = 1;
  for (const CopyDim& dim : dims) units *= dim.size;
  if (units > max_units) {
    while (dims.back().size == 1) dims.pop_back();
    const CopyDim outer = dims.back();
    const int64_t half = outer.size / 2;
    dims.back().size = half;
    AddBox(task, dims, max_units, parts);
    dims.back().size = outer.size - half;
    task.src += half * outer.src_stride;
    task.dst += half * outer.dst_stride;
    AddBox(task, dims, max_units, parts);
    return;
  }

  const int log_unit = LogUnit(task.unit);
  int64_t tiles = DivideUp(units, kUnitsPerTile[log_unit]);
  if (task.form != CopyTask::Form::kStrided) {
    tiles = DivideUp(units, kTileCasts);
  } else if (ArrangeTranspose(task.unit, dims)) {
    task.form = CopyTask::Form::kTransposed;
    tiles = units / dims[0].size / dims[1].size *
            DivideUp(dims[0].size, kEdges[log_unit]) *
            DivideUp(dims[1].size, kEdges[log_unit]);
  }
  task.units = static_cast<uint32_t>(units);
  task.first_dim = static_cast<uint32_t>(parts.extras.size());
  task.num_dims = static_cast<uint8_t>(dims.size());
  parts.Add(task, tiles);
  for (const CopyDim& dim : dims) parts.extras.push_back(ToTableDim(dim));
}

void AddStrided(const Copy& copy, absl::Span<const CopyDim> outer_first,
                int64_t max_units, CopyParts& parts) {
  uint64_t bits = Address(copy.src) | Address(copy.dst) | copy.run_bytes;
  for (const CopyDim& dim : outer_first) {
    bits |= dim.src_stride | dim.dst_stride;
  }
  const int log_unit = LogUnit(bits);
  const int64_t unit = int64_t{1} << log_unit;
  InnerFirstDims dims;
  if (copy.run_bytes > unit)
    dims.push_back({copy.run_bytes / unit, unit, unit});
  dims.insert(dims.end(), outer_first.rbegin(), outer_first.rend());
  AddBox({.src = copy.src,
          .dst = copy.dst,
          .unit = static_cast<uint8_t>(unit),
          .form = CopyTask::Form::kStrided},
         std::move(dims), max_units, parts);
}

// Packs of elements where every run is aligned for them, and single elements
// for the rest of each run.
void AddCast(const Cast& cast, absl::Span<const CopyDim> outer_first,
             int64_t max_units, CopyParts& parts) {
  const int64_t in = DTypeSize(cast.from);
  const int64_t out = DTypeSize(cast.to);
  uint64_t src_bits = Address(cast.src);
  uint64_t dst_bits = Address(cast.dst);
  for (const CopyDim& dim : outer_first) {
    src_bits |= dim.src_stride;
    dst_bits |= dim.dst_stride;
  }
  const auto is_aligned = [&](int64_t unit) {
    return LogUnit(src_bits) >= LogUnit(unit * in) &&
           LogUnit(dst_bits) >= LogUnit(unit * out);
  };
  const auto add = [&](int64_t first, int64_t units, int64_t unit) {
    if (units == 0) return;
    InnerFirstDims dims(outer_first.size() + 1, {units, unit * in, unit * out});
    std::reverse_copy(outer_first.begin(), outer_first.end(), dims.begin() + 1);
    AddBox({.src = cast.src + first * in,
            .dst = cast.dst + first * out,
            .unit = static_cast<uint8_t>(unit),
            .form = is_aligned(1) ? CopyTask::Form::kCast
                                  : CopyTask::Form::kCastBytewise,
            .from = cast.from,
            .to = cast.to},
           std::move(dims), max_units, parts);
  };
  const int64_t packs = is_aligned(kCastPack) ? cast.count / kCastPack : 0;
  add(0, packs, kCastPack);
  add(packs * kCastPack, cast.count - packs * kCastPack, 1);
}

}  // namespace

absl::StatusOr<Table> BuildTable(const CopyBatch& batch, int64_t max_units) {
  CopyParts parts;
  parts.first_tiles.reserve(batch.copies().size());
  parts.tasks.reserve(batch.copies().size());
  for (const Copy& copy : batch.copies()) {
    if (copy.num_dims == 0) {
      AddPlain(copy, max_units, parts);
    } else {
      AddStrided(copy, batch.dims(copy), max_units, parts);
    }
  }
  for (const Cast& cast : batch.casts()) {
    AddCast(cast, batch.dims(cast), max_units, parts);
  }
  return parts.Join(Kernel::kCopy);
}

absl::StatusOr<Table> BuildTable(const ReduceBatch& batch) {
  TableParts<ReduceTask, ReduceSource> parts;
  for (const Reduction& reduction : batch.reductions()) {
    const int64_t out_size = DTypeSize(reduction.result);
    const int64_t pack =
        kWidest / std::max<int64_t>(DTypeSize(reduction.dtype), out_size);
    ReduceTask task = {reduction,
                       Address(reduction.dst) % (pack * out_size) == 0};
    task.reduction.first_source = static_cast<uint32_t>(parts.extras.size());
    for (const ReduceSource& source : batch.sources(reduction)) {
      task.packed &=
          Address(source.data) % (pack * DTypeSize(reduction.dtype)) == 0;
      parts.extras.push_back(source);
    }
    parts.Add(task, DivideUp(reduction.count, pack * kTilePacks));
  }
  return parts.Join(Kernel::kReduce);
}

}  // namespace treecomm::internal::gpu
