#include "treecomm/core/layout/layout.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/interval.h"
#include "treecomm/core/layout/layout_data.h"

namespace treecomm {
namespace {

using internal::DimRange;
using internal::LayoutData;

std::string Describe(const Placement& placement) {
  if (const auto* partial = std::get_if<Partial>(&placement)) {
    return absl::StrCat("Partial(", ReduceOpName(partial->op), ")");
  }
  const auto* shard = std::get_if<Shard>(&placement);
  if (shard == nullptr) return "Replicate";
  constexpr size_t kMaxShown = 32;
  std::string detail = shard->rule == ShardRule::kBalanced ? ", balanced" : "";
  if (!shard->sizes.empty()) {
    detail = absl::StrCat(
        ", sizes ", ShapeToString(Shape(shard->sizes).subspan(0, kMaxShown)),
        shard->sizes.size() > kMaxShown ? "..." : "");
  }
  return absl::StrCat("Shard(", shard->dim, detail, ")");
}

std::string DescribePlacements(const Layout& layout) {
  std::string text = absl::StrCat(
      "[",
      absl::StrJoin(layout.placements(), ", ",
                    [](std::string* out, const Placement& placement) {
                      *out += Describe(placement);
                    }),
      "]");
  for (const auto& [dim, order] : layout.shard_order()) {
    absl::StrAppend(&text, " (dim ", dim, " in the order ",
                    absl::StrJoin(order, ", "), ")");
  }
  return text;
}

absl::Status CheckShard(const Shard& shard, int64_t ranks) {
  const bool sizes_fit =
      shard.sizes.empty() ||
      (std::ssize(shard.sizes) == ranks &&
       std::all_of(shard.sizes.begin(), shard.sizes.end(), [](int64_t size) {
         return size >= 0 && size <= kMaxPayloadBytes;
       }));
  if (!sizes_fit) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(shard), " needs ", ranks,
                     " sizes, one for each rank, and none negative"));
  }
  if (shard.rule > ShardRule::kBalanced) {
    return absl::InvalidArgumentError(
        "a Shard's rule is none of its enum's values");
  }
  return absl::OkStatus();
}

absl::Status Check(const LayoutData& layout) {
  TC_RETURN_IF_ERROR(layout.mesh.status());
  if (std::ssize(layout.placements) != layout.mesh.ndim()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a layout has ", layout.placements.size(), " placements for the ",
        layout.mesh.ndim(), " dims of ", layout.mesh.ToString()));
  }
  const Partial* first = nullptr;
  for (size_t d = 0; d < layout.placements.size(); ++d) {
    if (const auto* shard = std::get_if<Shard>(&layout.placements[d])) {
      TC_RETURN_IF_ERROR(CheckShard(*shard, layout.mesh.shape()[d]));
    }
    const auto* partial = std::get_if<Partial>(&layout.placements[d]);
    if (partial == nullptr) continue;
    if (partial->op > ReduceOp::kMax) {
      return absl::InvalidArgumentError(
          absl::StrCat("a Partial is a sum, mean, min or max, not ",
                       ReduceOpName(partial->op)));
    }
    if (first == nullptr) first = partial;
    if (partial->op != first->op &&
        std::max(partial->op, first->op) > ReduceOp::kMean) {
      return absl::InvalidArgumentError(
          absl::StrCat("a layout cannot mix ", Describe(*first), " and ",
                       Describe(*partial), ", since their order would matter"));
    }
  }
  return absl::OkStatus();
}

internal::Fingerprint FingerprintOf(const LayoutData& layout) {
  internal::ByteWriter canonical;
  canonical.Fixed(layout.mesh.data().fingerprint);
  for (const Placement& placement : layout.placements) {
    canonical.Varint(placement.index());
    if (const auto* shard = std::get_if<Shard>(&placement)) {
      canonical.Fixed(shard->dim);
      canonical.Fixed(internal::FingerprintOfRule(*shard));
    } else if (const auto* partial = std::get_if<Partial>(&placement)) {
      canonical.Fixed(partial->op);
    }
  }
  for (const auto& [dim, order] : layout.shard_order) {
    canonical.Fixed(dim);
    canonical.Varint(order.size());
    for (int mesh_dim : order) canonical.Fixed(mesh_dim);
  }
  return internal::FingerprintOf(canonical.bytes());
}

// Divides every part further, along one mesh dim.
absl::StatusOr<std::vector<DimRange>> Subdivide(
    absl::Span<const DimRange> parts, const Shard& shard, int64_t ranks,
    int64_t stride) {
  std::vector<DimRange> result;
  for (const DimRange& part : parts) {
    int64_t end = 0;
    for (int64_t i = 0; i < ranks; ++i) {
      const Interval piece = !shard.sizes.empty()
                                 ? Interval{end, shard.sizes[i]}
                             : shard.rule == ShardRule::kChunk
                                 ? internal::ChunkPart(part.size, ranks, i)
                                 : internal::BalancedPart(part.size, ranks, i);
      result.push_back({part.start + piece.start, piece.size, 0,
                        part.offset + static_cast<int>(i * stride)});
      end = piece.start + piece.size;
      if (end > part.size) break;
    }
    if (end != part.size) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the sizes ", ShapeToString(Shape(shard.sizes).subspan(0, 32)),
          " of Shard(", shard.dim, ") do not add up to the ", part.size,
          " that they divide"));
    }
  }
  return result;
}

}  // namespace

Layout::Layout(Mesh mesh, std::vector<Placement> placements,
               ShardOrder shard_order) {
  auto data = std::make_shared<LayoutData>(LayoutData{absl::OkStatus(),
                                                      std::move(mesh),
                                                      std::move(placements),
                                                      std::move(shard_order),
                                                      {}});
  data->status = Check(*data);
  data->fingerprint = FingerprintOf(*data);
  data_ = std::move(data);
}

Layout Layout::Replicated(const Mesh& mesh) {
  return {mesh, std::vector<Placement>(mesh.ndim(), Replicate())};
}

Layout Layout::Invalid(const absl::Status& error) {
  // It has one placement too few, so it is invalid whatever `error` is.
  Layout layout(Mesh({1}, {}), {});
  auto data = std::make_shared<LayoutData>(layout.data());
  if (!error.ok()) data->status = error;
  layout.data_ = std::move(data);
  return layout;
}

const absl::Status& Layout::status() const { return data_->status; }

const Mesh& Layout::mesh() const { return data_->mesh; }

absl::Span<const Placement> Layout::placements() const {
  return data_->placements;
}

const ShardOrder& Layout::shard_order() const { return data_->shard_order; }

absl::StatusOr<std::optional<Box>> Layout::BoxOf(Shape global_shape,
                                                 int rank) const {
  TC_RETURN_IF_ERROR(
      internal::CountElements(DType::kU8, global_shape).status());
  TC_ASSIGN_OR_RETURN(
      const auto dims,
      internal::ShardingDims(*this, static_cast<int>(global_shape.size())));
  const std::optional<int> member = mesh().IndexOf(rank);
  Box box;
  for (size_t d = 0; d < dims.size(); ++d) {
    TC_ASSIGN_OR_RETURN(const auto ranges,
                        internal::DivideDim(*this, dims[d], global_shape[d]));
    const auto own = std::ranges::find(
        ranges, internal::OffsetAlong(mesh(), dims[d], member.value_or(0)),
        &DimRange::offset);
    box.offset.push_back(own->start);
    box.shape.push_back(own->size);
  }
  if (!member) return std::nullopt;
  return box;
}

std::string Layout::ToString() const {
  return absl::StrCat(DescribePlacements(*this), " on ", mesh().ToString());
}

bool operator==(const Layout& a, const Layout& b) {
  return a.data_->fingerprint == b.data_->fingerprint;
}

namespace internal {

absl::StatusOr<std::vector<std::vector<int>>> ShardingDims(const Layout& layout,
                                                           int ndim) {
  TC_RETURN_IF_ERROR(layout.status());
  std::vector<std::vector<int>> dims(ndim);
  for (int m = 0; m < layout.mesh().ndim(); ++m) {
    if (const auto* shard = std::get_if<Shard>(&layout.placements()[m])) {
      TC_ASSIGN_OR_RETURN(const int d, ResolveDim(shard->dim, ndim));
      dims[d].push_back(m);
    }
  }
  for (const auto& [dim, order] : layout.shard_order()) {
    TC_ASSIGN_OR_RETURN(const int d, ResolveDim(dim, ndim));
    if (!std::is_permutation(order.begin(), order.end(), dims[d].begin(),
                             dims[d].end())) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the shard order (", absl::StrJoin(order, ", "), ") of dim ", dim,
          " does not list the mesh dims that shard it, (",
          absl::StrJoin(dims[d], ", "), ")"));
    }
    dims[d] = order;
  }
  return dims;
}

absl::StatusOr<std::vector<DimRange>> DivideDim(const Layout& layout,
                                                absl::Span<const int> mesh_dims,
                                                int64_t length) {
  const MeshData& mesh = layout.mesh().data();
  std::vector<DimRange> ranges = {{0, length, 0, 0}};
  for (int m : mesh_dims) {
    const auto& shard = std::get<Shard>(layout.placements()[m]);
    TC_ASSIGN_OR_RETURN(
        ranges, Subdivide(ranges, shard, mesh.shape[m], mesh.strides[m]));
  }
  return ranges;
}

absl::Status CheckPartials(const Layout& layout, DType dtype) {
  for (const Placement& placement : layout.placements()) {
    const auto* partial = std::get_if<Partial>(&placement);
    if (partial == nullptr || (CanReduce(dtype, partial->op) &&
                               ReducedDType(dtype, partial->op) == dtype)) {
      continue;
    }
    return absl::InvalidArgumentError(
        absl::StrCat("Partial(", ReduceOpName(partial->op), ") cannot hold ",
                     DTypeName(dtype)));
  }
  return absl::OkStatus();
}

std::string CanonicalName(const Layout& layout) {
  return absl::StrCat(DescribePlacements(layout), " on ",
                      CanonicalName(layout.mesh()));
}

Fingerprint FingerprintOfRule(const Shard& shard) {
  ByteWriter canonical;
  canonical.Fixed(shard.sizes.empty() ? shard.rule : ShardRule::kChunk);
  for (int64_t size : shard.sizes) canonical.Varint(size);
  return FingerprintOf(canonical.bytes());
}

}  // namespace internal
}  // namespace treecomm
