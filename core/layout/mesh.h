// Ranks arranged in a grid of any number of dims.
//
//   Mesh mesh({2, 4}, {}, {"dp", "tp"});  // Ranks 0 to 7, row by row.
//   Mesh servers({2}, {8, 9});
//   Mesh my_row = mesh.SubMesh({"tp"}, comm.rank());
//
// Its entries are ranks of the communicator that is called. A mesh is an
// immutable value, cheap to copy. Bad arguments give an invalid one, whose
// status() says why; an operation that meets it fails so on every rank.

#ifndef TREECOMM_CORE_LAYOUT_MESH_H_
#define TREECOMM_CORE_LAYOUT_MESH_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/tensor/shape.h"

namespace treecomm {

namespace internal {
struct MeshData;
}  // namespace internal

class Mesh {
 public:
  // `ranks` is row-major, and counts up from 0 if empty. `names` has one
  // distinct name for each dim, or none.
  explicit Mesh(Shape shape, std::vector<int> ranks = {},
                std::vector<std::string> names = {});

  // An invalid mesh has no dims and no ranks.
  const absl::Status& status() const;

  int ndim() const { return static_cast<int>(shape().size()); }
  int size() const { return static_cast<int>(ranks().size()); }
  Shape shape() const;
  absl::Span<const int> ranks() const;
  absl::Span<const std::string> names() const;

  absl::StatusOr<int> DimOf(std::string_view name) const;

  bool contains(int rank) const { return IndexOf(rank).has_value(); }
  // A rank's place in ranks(), and its index along each dim.
  std::optional<int> IndexOf(int rank) const;
  std::optional<Dims> CoordinatesOf(int rank) const;

  // The ranks that differ from `rank` only along these dims, in this order.
  Mesh SubMesh(absl::Span<const std::string> names, int rank) const;
  Mesh SubMeshOfDims(absl::Span<const int> dims, int rank) const;

  // "Mesh(dp=2 x tp=4, ranks 0-7)"
  std::string ToString() const;

  // The same ranks in the same places, whatever the names.
  friend bool operator==(const Mesh& a, const Mesh& b);

  // For the core.
  const internal::MeshData& data() const { return *data_; }

 private:
  struct Unset {
    explicit Unset() = default;
  };

  explicit Mesh(Unset) {}
  static Mesh Invalid(absl::Status error);

  std::shared_ptr<const internal::MeshData> data_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_LAYOUT_MESH_H_
