#include "treecomm/core/layout/mesh.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/mesh_data.h"
#include "treecomm/core/tree/path.h"

namespace treecomm {
namespace {

using internal::MeshData;

constexpr int64_t kMaxMeshRanks = 1 << 20;

absl::Status CheckAndIndex(MeshData& mesh) {
  int64_t size = 1;
  for (int64_t length : mesh.shape) {
    if (length < 1 || length > kMaxMeshRanks ||
        (size *= length) > kMaxMeshRanks || mesh.shape.size() > kMaxDims) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a mesh cannot have the shape ", ShapeToString(mesh.shape),
          ": it has 1 to ", kMaxMeshRanks, " ranks, in at most ", kMaxDims,
          " dims"));
    }
  }
  if (mesh.ranks.empty()) {
    mesh.ranks.resize(size);
    std::iota(mesh.ranks.begin(), mesh.ranks.end(), 0);
  }
  if (std::ssize(mesh.ranks) != size) {
    return absl::InvalidArgumentError(
        absl::StrCat("a mesh of shape ", ShapeToString(mesh.shape),
                     " cannot have ", mesh.ranks.size(), " ranks"));
  }
  if (!mesh.names.empty() &&
      (mesh.names.size() != mesh.shape.size() ||
       std::set(mesh.names.begin(), mesh.names.end()).size() !=
           mesh.names.size())) {
    return absl::InvalidArgumentError(
        absl::StrCat("a mesh of ", mesh.shape.size(),
                     " dims needs as many distinct names, not (",
                     absl::StrJoin(mesh.names, ", "), ")"));
  }
  internal::ByteWriter canonical;
  canonical.Varint(mesh.shape.size());
  for (int64_t length : mesh.shape) canonical.Varint(length);
  mesh.index_of.reserve(size);
  for (int rank : mesh.ranks) {
    if (rank < 0 ||
        !mesh.index_of.try_emplace(rank, mesh.index_of.size()).second) {
      return absl::InvalidArgumentError(absl::StrCat(
          "rank ", rank,
          rank < 0 ? " of the mesh is negative" : " is in the mesh twice"));
    }
    mesh.highest_rank = std::max(mesh.highest_rank, rank);
    canonical.Varint(rank);
  }
  mesh.strides = internal::RowMajorStrides(mesh.shape);
  mesh.fingerprint = internal::FingerprintOf(canonical.bytes());
  return absl::OkStatus();
}

std::string DescribeRanks(absl::Span<const int> ranks) {
  constexpr size_t kMaxShown = 32;
  if (std::is_sorted(ranks.begin(), ranks.end()))
    return internal::RankList(ranks);
  return absl::StrCat("ranks ",
                      absl::StrJoin(ranks.subspan(0, kMaxShown), ", "),
                      ranks.size() > kMaxShown ? ", ..." : "");
}

}  // namespace

Mesh::Mesh(Shape shape, std::vector<int> ranks,
           std::vector<std::string> names) {
  auto data = std::make_shared<MeshData>();
  data->shape.assign(shape.begin(), shape.end());
  data->ranks = std::move(ranks);
  data->names = std::move(names);
  absl::Status status = CheckAndIndex(*data);
  data_ = status.ok() ? std::move(data) : Invalid(std::move(status)).data_;
}

Mesh Mesh::Invalid(absl::Status error) {
  auto data = std::make_shared<MeshData>();
  data->fingerprint =
      internal::FingerprintOf(internal::AsBytes(error.message()));
  data->status = std::move(error);
  Mesh mesh((Unset()));
  mesh.data_ = std::move(data);
  return mesh;
}

const absl::Status& Mesh::status() const { return data_->status; }

Shape Mesh::shape() const { return data_->shape; }

absl::Span<const int> Mesh::ranks() const { return data_->ranks; }

absl::Span<const std::string> Mesh::names() const { return data_->names; }

absl::StatusOr<int> Mesh::DimOf(std::string_view name) const {
  TC_RETURN_IF_ERROR(status());
  const auto* it = std::find(names().begin(), names().end(), name);
  if (it != names().end()) return static_cast<int>(it - names().begin());
  return absl::InvalidArgumentError(
      absl::StrCat(ToString(), " has no dim named ", internal::Quote(name)));
}

std::optional<int> Mesh::IndexOf(int rank) const {
  const auto it = data_->index_of.find(rank);
  if (it == data_->index_of.end()) return std::nullopt;
  return it->second;
}

std::optional<Dims> Mesh::CoordinatesOf(int rank) const {
  const std::optional<int> index = IndexOf(rank);
  if (!index) return std::nullopt;
  Dims coordinates;
  for (int d = 0; d < ndim(); ++d)
    coordinates.push_back(*index / data_->strides[d] % shape()[d]);
  return coordinates;
}

Mesh Mesh::SubMesh(absl::Span<const std::string> names, int rank) const {
  std::vector<int> dims;
  for (const std::string& name : names) {
    absl::StatusOr<int> dim = DimOf(name);
    if (!dim.ok()) return Invalid(dim.status());
    dims.push_back(*dim);
  }
  return SubMeshOfDims(dims, rank);
}

Mesh Mesh::SubMeshOfDims(absl::Span<const int> dims, int rank) const {
  if (!status().ok()) return *this;
  const std::optional<int> index = IndexOf(rank);
  if (!index) {
    return Invalid(absl::InvalidArgumentError(
        absl::StrCat("rank ", rank, " is not in ", ToString())));
  }
  Dims sub_shape;
  std::vector<std::string> sub_names;
  for (int dim : dims) {
    if (dim < 0 || dim >= ndim() ||
        std::count(dims.begin(), dims.end(), dim) > 1) {
      return Invalid(absl::InvalidArgumentError(
          absl::StrCat("(", absl::StrJoin(dims, ", "),
                       ") are not distinct dims of ", ToString())));
    }
    sub_shape.push_back(shape()[dim]);
    if (!names().empty()) sub_names.push_back(names()[dim]);
  }
  const int base = *index - internal::OffsetAlong(*this, dims, *index);
  std::vector<int> sub_ranks = internal::AllOffsets(*this, dims);
  for (int& entry : sub_ranks) entry = ranks()[base + entry];
  return Mesh(sub_shape, std::move(sub_ranks), std::move(sub_names));
}

std::string Mesh::ToString() const {
  if (!status().ok())
    return absl::StrCat("<invalid mesh: ", status().message(), ">");
  std::string text = "Mesh(";
  for (int d = 0; d < ndim(); ++d) {
    absl::StrAppend(&text, names().empty() ? "" : names()[d] + "=", shape()[d],
                    d + 1 < ndim() ? " x " : ", ");
  }
  return absl::StrCat(text, DescribeRanks(ranks()), ")");
}

bool operator==(const Mesh& a, const Mesh& b) {
  return a.data_->fingerprint == b.data_->fingerprint;
}

namespace internal {

absl::Status CheckWithin(const Mesh& mesh, int ranks) {
  TC_RETURN_IF_ERROR(mesh.status());
  if (mesh.data().highest_rank < ranks) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("rank ", mesh.data().highest_rank,
                   " of the mesh is outside the communicator of ", ranks));
}

std::string CanonicalName(const Mesh& mesh) {
  return absl::StrCat("Mesh(", absl::StrJoin(mesh.shape(), " x "), ", ",
                      DescribeRanks(mesh.ranks()), ")");
}

int OffsetAlong(const Mesh& mesh, absl::Span<const int> dims, int member) {
  const MeshData& data = mesh.data();
  int64_t offset = 0;
  for (int d : dims)
    offset += member / data.strides[d] % data.shape[d] * data.strides[d];
  return static_cast<int>(offset);
}

std::vector<int> AllOffsets(const Mesh& mesh, absl::Span<const int> dims) {
  std::vector<int> offsets = {0};
  for (int d : dims) {
    std::vector<int> more;
    for (int offset : offsets) {
      for (int64_t i = 0; i < mesh.shape()[d]; ++i) {
        more.push_back(offset + static_cast<int>(i * mesh.data().strides[d]));
      }
    }
    offsets = std::move(more);
  }
  return offsets;
}

}  // namespace internal
}  // namespace treecomm
