#include "treecomm/python/native/option_trees.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/keys.h"

namespace treecomm::python {
namespace {

// A tree that is larger than this is measured before the walk goes on.
constexpr int64_t kUsualNodes = 20'000;

void Visit(OptionWalk& walk, nb::handle object,
           absl::FunctionRef<void(const Path&, nb::handle)> take) {
  if (!walk.ForEachChild(object,
                         [&](nb::handle child) { Visit(walk, child, take); })) {
    take(walk.path(), object);
  }
}

Tree ToNumbersAt(OptionWalk& walk, nb::handle object) {
  std::vector<std::pair<Key, Tree>> items;
  if (walk.ForEachChild(object, [&](nb::handle child) {
        Tree numbers = ToNumbersAt(walk, child);
        items.emplace_back(walk.path().back(), std::move(numbers));
      })) {
    return Tree::Dict(std::move(items));
  }
  if (object.is_none()) return {};
  const nb::object number =
      nb::hasattr(object, "item") ? object.attr("item")() : nb::borrow(object);
  if (PyLong_Check(number.ptr())) return ToInteger(number);
  if (!PyFloat_Check(number.ptr()))
    RaiseExpected("a number, or a tree of them", object);
  return ToDouble(number);
}

}  // namespace

bool OptionWalk::ForEachChild(nb::handle object,
                              absl::FunctionRef<void(nb::handle)> visit) {
  if (PyUnicode_Check(object.ptr()) || PyFloat_Check(object.ptr()) ||
      PyLong_Check(object.ptr()))
    return false;
  const nb::object opened = FromPackage("_containers", "as_builtin")(object);
  if (opened.is_none()) return false;
  if (path_.size() >= kMaxDepth) {
    Raise(absl::ResourceExhaustedError(absl::StrCat(
        "an option is past the limit of ", kMaxDepth, " levels of depth")));
  }
  const auto visit_at = [&](Key key, nb::handle child) {
    if (++visited_ == kUsualNodes) FromPackage("_paths", "check_size")(root_);
    path_.push_back(std::move(key));
    visit(child);
    path_.pop_back();
  };
  const nb::object container = opened[0];
  if (PyDict_Check(container.ptr())) {
    for (nb::handle item : nb::list(container.attr("items")()))
      visit_at(ToKey(item[0]), nb::object(item[1]));
  } else {
    int64_t index = 0;
    for (nb::handle item : container) visit_at(index++, item);
  }
  return true;
}

void ForEachOptionValue(nb::handle option,
                        absl::FunctionRef<void(const Path&, nb::handle)> take) {
  OptionWalk walk(option);
  Visit(walk, option, take);
}

Tree ToNumbers(nb::handle option) {
  OptionWalk walk(option);
  return ToNumbersAt(walk, option);
}

}  // namespace treecomm::python
