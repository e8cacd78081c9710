#include "treecomm/core/ops/parts.h"

#include <optional>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm {
namespace {

absl::Status CheckBox(const Tensor& tensor, Shape offset, Shape whole) {
  TC_RETURN_IF_ERROR(internal::CountElements(tensor.dtype(), whole).status());
  const Shape shape = tensor.shape();
  bool fits = offset.size() == shape.size() && whole.size() == shape.size();
  for (size_t d = 0; fits && d < shape.size(); ++d) {
    fits = offset[d] >= 0 && offset[d] <= whole[d] - shape[d];
  }
  if (fits) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(tensor.ToString(), " at the offset ", ShapeToString(offset),
                   " does not fit in a whole of shape ", ShapeToString(whole)));
}

}  // namespace

Parts::Parts(const Tree& wholes) : status_(wholes.status()) {
  std::vector<Path> paths = wholes.paths();
  for (size_t i = 0; i < paths.size(); ++i) {
    const Leaf& leaf = wholes.leaves()[i];
    if (const auto* tensor = leaf.get_if<Tensor>()) {
      Add(std::move(paths[i]), *tensor);
    } else if (!leaf.is_null()) {
      Fail(paths[i], absl::InvalidArgumentError(absl::StrCat(
                         "expected a tensor, not ", leaf.ToString())));
    }
  }
}

void Parts::Add(Path name, Tensor whole) {
  Dims shape(whole.shape().begin(), whole.shape().end());
  Dims offset(shape.size());
  Add(std::move(name), std::move(whole), std::move(offset), std::move(shape));
}

void Parts::Add(Path name, Tensor tensor, Dims offset, Dims whole) {
  if (const absl::Status fits = CheckBox(tensor, offset, whole); !fits.ok()) {
    return Fail(name, fits);
  }
  if (std::ssize(entries_) == kMaxLeaves) {
    return Fail(name, absl::ResourceExhaustedError(absl::StrCat(
                          "past the limit of ", kMaxLeaves, " parts")));
  }
  entries_.push_back({std::move(name), std::move(tensor), std::move(offset),
                      std::move(whole)});
}

void Parts::Add(Path name, Tensor tensor, const Layout& layout, int rank,
                Shape whole) {
  const absl::StatusOr<std::optional<Box>> found = layout.BoxOf(whole, rank);
  if (!found.ok()) return Fail(name, found.status());
  for (const Placement& placement : layout.placements()) {
    if (!std::holds_alternative<Partial>(placement)) continue;
    return Fail(name, absl::InvalidArgumentError(
                          "a Partial is not a box; reduce it with Reshard"));
  }
  const std::optional<Box>& box = *found;
  if (!box) return;
  if (tensor.shape() != Shape(box->shape)) {
    return Fail(name, absl::InvalidArgumentError(
                          absl::StrCat("the layout gives this rank the shape ",
                                       ShapeToString(box->shape),
                                       ", but it has ", tensor.ToString())));
  }
  Add(std::move(name), std::move(tensor), box->offset,
      Dims(whole.begin(), whole.end()));
}

void Parts::Fail(const Path& name, const absl::Status& error) {
  if (status_.ok()) {
    status_ = internal::Annotate("at " + PathToString(name), error);
  }
}

}  // namespace treecomm
