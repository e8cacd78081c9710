#include "treecomm/core/layout/layouts.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/layout/layout_data.h"
#include "treecomm/core/layout/layouts_data.h"
#include "treecomm/core/tree/node_encoding.h"

namespace treecomm {

using internal::LayoutsData;

Layouts::Layouts() : data_(std::make_shared<LayoutsData>()) {}

Layouts::Layouts(Layout layout) {
  auto data = std::make_shared<LayoutsData>();
  data->fingerprint = layout.data().fingerprint;
  data->layout = std::move(layout);
  data_ = std::move(data);
}

Layouts::Layouts(Function function) {
  auto data = std::make_shared<LayoutsData>();
  data->has_function = function != nullptr;
  data->function = std::move(function);
  data_ = std::move(data);
}

Layouts Layouts::Dict(std::vector<std::pair<Key, Layouts>> items) {
  auto data = std::make_shared<LayoutsData>();
  std::sort(items.begin(), items.end(),
            [](const auto& a, const auto& b) { return a.first < b.first; });
  internal::ByteWriter canonical;
  for (size_t i = 0; i < items.size(); ++i) {
    const auto& [key, child] = items[i];
    if (i > 0 && key == items[i - 1].first) {
      data->status.Update(absl::InvalidArgumentError(
          absl::StrCat("the layouts have the key ", key.ToString(), " twice")));
    }
    data->status.Update(child.data().status);
    data->depth = std::max(data->depth, child.data().depth + 1);
    data->has_function |= child.data().has_function;
    internal::EncodeKey(key, canonical);
    canonical.Fixed(child.data().fingerprint);
  }
  if (data->depth > kMaxDepth) {
    data->status.Update(absl::ResourceExhaustedError(absl::StrCat(
        "the layouts are past the limit of ", kMaxDepth, " levels of depth")));
  }
  if (data->status.ok()) data->children = std::move(items);
  data->fingerprint = internal::FingerprintOf(canonical.bytes());
  Layouts layouts;
  layouts.data_ = std::move(data);
  return layouts;
}

Layouts Layouts::List(std::vector<Layouts> items) {
  std::vector<std::pair<Key, Layouts>> keyed;
  keyed.reserve(items.size());
  for (Layouts& item : items) keyed.emplace_back(keyed.size(), std::move(item));
  return Dict(std::move(keyed));
}

}  // namespace treecomm
