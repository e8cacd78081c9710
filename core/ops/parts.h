// Boxes of named tensors: what one rank has or wants in a transfer.
//
//   Parts want = Tree::Dict({{"norm", norm}});  // Whole tensors.
//   want.Add({"q"}, *qkv.Slice(0, 0, rows), {rank * rows, 0}, {2 * rows,
//   width});
//
// A name may have several parts. Bad arguments give an invalid list, whose
// status() says why; a transfer that meets it fails so on every rank.

#ifndef TREECOMM_CORE_OPS_PARTS_H_
#define TREECOMM_CORE_OPS_PARTS_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "treecomm/core/layout/layout.h"
#include "treecomm/core/tensor/tensor.h"
#include "treecomm/core/tree/tree.h"

namespace treecomm {

class Parts {
 public:
  struct Entry {
    Path name;
    Tensor tensor;
    Dims offset;  // Of the tensor's first element, in the whole.
    Dims whole;   // The whole's shape.
  };

  Parts() = default;
  // Each tensor is a whole, named by its path. Nulls are skipped, and any other
  // leaf is an error.
  Parts(const Tree& wholes);  // NOLINT(google-explicit-constructor)

  void Add(Path name, Tensor whole);
  void Add(Path name, Tensor tensor, Dims offset, Dims whole);
  // What `rank` of the layout's mesh has, or nothing outside it. A Partial is
  // an error.
  void Add(Path name, Tensor tensor, const Layout& layout, int rank,
           Shape whole);

  const absl::Status& status() const { return status_; }
  absl::Span<const Entry> entries() const { return entries_; }

 private:
  void Fail(const Path& name, const absl::Status& error);

  std::vector<Entry> entries_;
  absl::Status status_;
};

}  // namespace treecomm

#endif  // TREECOMM_CORE_OPS_PARTS_H_
