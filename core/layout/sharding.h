// A Layout or a SequenceSplit applied to one global shape: which ranks hold
// which index ranges of each dim. The box planner sees both in this form.

#ifndef TREECOMM_CORE_LAYOUT_SHARDING_H_
#define TREECOMM_CORE_LAYOUT_SHARDING_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "treecomm/core/base/fingerprint.h"
#include "treecomm/core/layout/layout.h"
#include "treecomm/core/layout/layout_data.h"
#include "treecomm/core/layout/sequence_split.h"

namespace treecomm::internal {

// How one tensor dim is divided.
struct Axis {
  std::vector<int> mesh_dims;      // Those that shard it, outermost first.
  std::vector<Fingerprint> rules;  // How each of those divides it.
  std::vector<DimRange> ranges;    // By rising start and end. None is empty.
  std::vector<int64_t> length_at;  // A member's local length, by its offset.
};

class Sharding {
 public:
  // Fails if the layout does not suit the shape.
  static absl::StatusOr<Sharding> Of(const Layout& layout, Shape shape);

  // `line` is a 1-d mesh of the split's ranks. `dim` is not negative, and
  // `shape[dim]` is the split's length.
  static Sharding Of(const SequenceSplit& split, const Mesh& line, Shape shape,
                     int dim);

  // The same for any ranges of each rank. Only a destination's may overlap,
  // and then they are equal. `rule` tells it from other ways to divide the dim.
  using RangesOf = absl::FunctionRef<absl::Span<const Interval>(int rank)>;
  static Sharding Of(RangesOf ranges_of, const Fingerprint& rule,
                     const Mesh& line, Shape shape, int dim);

  const Mesh& mesh() const { return layout_.mesh(); }
  absl::Span<const Placement> placements() const {
    return layout_.placements();
  }
  absl::Span<const Axis> axes() const { return axes_; }

  Dims LocalShape(int member) const;
  // The most elements that one member holds.
  int64_t LargestPart() const;

 private:
  explicit Sharding(Layout layout) : layout_(std::move(layout)) {}

  Layout layout_;
  std::vector<Axis> axes_;
};

// Makes each distinct sharding once, and keeps it.
class ShardingPool {
 public:
  absl::StatusOr<const Sharding*> Get(const Layout& layout, Shape shape);
  // A pool serves one split, whose length the shape has along `dim`.
  const Sharding* Get(const SequenceSplit& split, const Mesh& line, Shape shape,
                      int dim);

 private:
  absl::node_hash_map<std::pair<Fingerprint, Dims>, Sharding> shardings_;
};

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_LAYOUT_SHARDING_H_
