#include "treecomm/python/native/trees.h"

#include <algorithm>
#include <cstdint>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/tree/tree_builder.h"
#include "treecomm/core/tree/tree_node.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/arrays.h"
#include "treecomm/python/native/keys.h"

namespace treecomm::python {
namespace {

// A leaf's tag says what it arrives as. PyTorch tensors, like C++'s, have none.
enum class LeafTag : uint8_t { kNone, kNumpy, kNumpyScalar, kRequiresGrad };
// A NumPy scalar's is the kNumberTag of core/ops/internal/promotion.h.
constexpr std::string_view kLeafTags[] = {"", "numpy", "numpy scalar", "grad"};

// That of bytes which stand for a value of treecomm/_values.py.
constexpr std::string_view kEncodedTag = "json";

constexpr std::string_view TextOfTag(LeafTag tag) {
  return kLeafTags[static_cast<int>(tag)];
}

constexpr bool CanRequireGrad(DType dtype) {
  return dtype != DType::kBool && !IsInteger(dtype);
}

bool HasRegisteredClass(PyObject* object) {
  static PyObject* names = nullptr;  // The GIL guards it.
  if (names == nullptr)
    names = FromPackage("_registry", "names").release().ptr();
  return PyDict_GetItem(names, nb::handle(object).type().ptr()) != nullptr;
}

std::string_view ViewOfBytes(PyObject* bytes) {
  return {PyBytes_AS_STRING(bytes),
          static_cast<size_t>(PyBytes_GET_SIZE(bytes))};
}

// `make_leaf` gets each leaf's node, in order.
template <typename MakeLeaf>
nb::object Build(TreeNode node, MakeLeaf& make_leaf) {
  const NodeKind kind = node.kind();
  if (kind == NodeKind::kLeaf) return make_leaf(node);
  const auto size = static_cast<Py_ssize_t>(node.size());
  nb::object made = Own(kind == NodeKind::kDict   ? PyDict_New()
                        : kind == NodeKind::kList ? PyList_New(size)
                                                  : PyTuple_New(size));
  TreeNode child = node.first_child();
  for (Py_ssize_t i = 0; i < size; ++i, child = child.next_sibling()) {
    nb::object item = Build(child, make_leaf);
    if (kind == NodeKind::kList) {
      PyList_SET_ITEM(made.ptr(), i, item.release().ptr());
    } else if (kind == NodeKind::kTuple) {
      PyTuple_SET_ITEM(made.ptr(), i, item.release().ptr());
    } else if (PyDict_SetItem(made.ptr(), RecallKey(child.key()).ptr(),
                              item.ptr()) != 0) {
      nb::raise_python_error();
    }
  }
  if (node.tag().empty()) return made;
  return FromPackage("_containers", "rebuild")(MakeText(node.tag()), made);
}

// A leaf that fails its operation on every rank.
struct Refusal {
  std::string why;
};

struct PythonStructure {
  Tree tree;  // Its leaves are null.
};

// The number of leaves to reserve room for: most trees are like the last one.
size_t expected_leaves = 0;
constexpr size_t kMostExpectedLeaves = 4096;

}  // namespace

class Converter::Flattener {
 public:
  Flattener(Converter& converter, Use use) : converter_(converter), use_(use) {}

  Tree Run(nb::handle object) {
    try {
      Visit(object.ptr());
      Tree tree = std::move(builder_).Finish();
      expected_leaves = std::min(tree.leaves().size(), kMostExpectedLeaves);
      return tree;
    } catch (const std::bad_alloc&) {
      builder_ = TreeBuilder();
      return Tree::Invalid(
          absl::ResourceExhaustedError("out of memory while reading the tree"));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      std::reverse(failed_at_.begin(), failed_at_.end());
      return Tree::Invalid(
          internal::Annotate("at " + PathToString(failed_at_), Refuse(error)));
    }
  }

 private:
  void Visit(PyObject* object) {
    if (const Library library = LibraryOf(object); library != Library::kNone) {
      if (use_ == Use::kObjects) return AddPlaceholder(object);
      return AddArray(
          library, object,
          library == Library::kNumpy ? LeafTag::kNumpy : LeafTag::kNone);
    }
    if (PyDict_CheckExact(object) || PyList_CheckExact(object) ||
        PyTuple_CheckExact(object)) {
      return AddContainer(object, {});
    }
    if (use_ == Use::kObjects && IsTorchSubclass(object) &&
        !HasRegisteredClass(object)) {
      return AddPlaceholder(object);
    }
    if (use_ == Use::kObjects || !AddPlain(object)) AddOther(object);
  }

  template <typename T>
  void Add(T&& value, LeafTag tag = LeafTag::kNone) {
    builder_.Add(std::forward<T>(value), TextOfTag(tag));
  }

  std::shared_ptr<const void> Keep(PyObject* object) {
    converter_.objects_->all.push_back(Py_NewRef(object));
    return {converter_.objects_, object};
  }

  // Counts text that is about to be copied.
  std::string_view Counted(std::string_view text) {
    if ((text_bytes_ += std::ssize(text)) > kMaxMetadataBytes &&
        converter_.values_travel_) [[unlikely]] {
      Raise(absl::ResourceExhaustedError(
          absl::StrCat("the tree is past the limit of ", kMaxMetadataBytes,
                       " bytes of metadata")));
    }
    return text;
  }

  void AddContainer(PyObject* object, std::string_view tag) {
    if (PyDict_CheckExact(object)) return AddDict(object, tag);
    const bool is_list = PyList_CheckExact(object);
    builder_.Open(is_list ? NodeKind::kList : NodeKind::kTuple, tag);
    const int64_t arrays_before = arrays_;
    const bool was_in_list = std::exchange(in_list_, in_list_ || is_list);
    Py_ssize_t i = 0;
    for (; !builder_.past_limit() && i < PySequence_Fast_GET_SIZE(object);
         ++i) {
      VisitChild(nb::borrow(PySequence_Fast_GET_ITEM(object, i)), {}, i);
    }
    in_list_ = was_in_list;
    builder_.Close();
    if (is_list && !in_list_ && i > 0 && arrays_ == arrays_before) {
      converter_.NotePlainList(i);
    }
  }

  void AddDict(PyObject* object, std::string_view tag) {
    builder_.Open(NodeKind::kDict, tag);
    nb::object odd_keys;  // A list of those that a Key does not restore.
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    for (Py_ssize_t at = 0; !builder_.past_limit() &&
                            PyDict_Next(object, &at, &key, &item) != 0;) {
      const nb::object held_key = nb::borrow(key);
      const nb::object held_item = nb::borrow(item);
      if (PyUnicode_CheckExact(key)) [[likely]] {
        nb::object storage;
        builder_.SetKey(Counted(TextOf(key, storage)));
      } else if (const std::optional<int64_t> number = Int64Of(key)) {
        builder_.SetKey(*number);
      } else {
        const Key odd = ToKey(key);
        odd.is_text() ? builder_.SetKey(Counted(odd.text()))
                      : builder_.SetKey(odd.number());
        if (!odd_keys) odd_keys = nb::list();
        odd_keys.attr("append")(held_key);
      }
      VisitChild(held_item, held_key, 0);
    }
    if (!odd_keys) return builder_.Close();
    builder_.CloseWithTag(Counted(TextOf(
        FromPackage("_containers", "tag_with_keys")(MakeText(tag), odd_keys))));
  }

  // It holds references, since another thread may edit the container meanwhile.
  void VisitChild(const nb::object& item, const nb::object& key,
                  Py_ssize_t index) {
    try {
      Visit(item.ptr());
    } catch (const nb::python_error&) {
      failed_at_.push_back(key ? ToKey(key) : Key(index));
      throw;
    }
  }

  bool AddPlain(PyObject* object) {
    if (object == Py_None) {
      Add(nullptr);
    } else if (PyFloat_CheckExact(object)) {
      Add(PyFloat_AS_DOUBLE(object));
    } else if (PyBool_Check(object)) {
      Add(object == Py_True);
    } else if (PyLong_CheckExact(object)) {
      const std::optional<int64_t> number = Int64Of(object);
      number ? Add(*number) : AddOpaque(object, "int past 64 bits");
    } else if (PyUnicode_CheckExact(object)) {
      nb::object storage;
      Add(Counted(TextOf(object, storage)));
    } else if (PyBytes_CheckExact(object)) {
      Add(Bytes{std::string(Counted(ViewOfBytes(object)))});
    } else {
      return false;
    }
    return true;
  }

  void AddPlaceholder(PyObject* object) {
    Keep(object);
    Add(nullptr);
  }

  void AddOpaque(PyObject* object, std::string type_name) {
    if (converter_.encodes_values_) {
      const nb::object encoded =
          FromPackage("_values", "encode")(nb::handle(object));
      if (!encoded.is_none())
        return builder_.Add(
            Bytes{std::string(Counted(ViewOfBytes(encoded.ptr())))},
            kEncodedTag);
    }
    Add(Opaque{Keep(object), std::move(type_name)});
  }

  void AddArray(Library library, PyObject* array, LeafTag tag) {
    absl::StatusOr<Tensor> tensor = View(library, array, Keep(array));
    if (!tensor.ok()) [[unlikely]]
      return AddForeign(array);
    if (use_ == Use::kShapes) {
      return Add(Check(Tensor::Spec(tensor->dtype(), tensor->shape())), tag);
    }
    const DType dtype = tensor->dtype();
    arrays_ += tensor->ndim();
    if (use_ == Use::kDifferentiable && library == Library::kTorch &&
        CanRequireGrad(dtype) && RequiresGrad(array)) {
      converter_.needs_grad_ = IsGradEnabled();
      use_ = Use::kInput;  // That settles it.
    }
    if (use_ == Use::kTracked && library == Library::kTorch &&
        RequiresGrad(array)) {
      if (in_list_ && converter_.lists_are_rows_) {
        Raise(absl::InvalidArgumentError(
            "gradients do not flow through a list of rows; detach its tensors, "
            "or stack them"));
      }
      tag = LeafTag::kRequiresGrad;
    }
    if (!IsViewable(library, array, dtype)) [[unlikely]] {
      const nb::object copy = FromPackage("_arrays", "viewable_copy")(
          nb::handle(array), use_ == Use::kInPlace);
      tensor = View(library, copy.ptr(), Keep(copy.ptr()));
    }
    Add(*std::move(tensor), tag);
  }

  void AddForeign(PyObject* object) {
    if (converter_.lists_are_rows_ ||
        (converter_.encodes_values_ && !converter_.row_dim_)) {
      const nb::object rows = FromPackage("_containers", "array_as_rows")(
          nb::handle(object), converter_.row_dim_.value_or(0));
      if (!rows.is_none())
        return AddContainer(nb::object(rows[0]).ptr(), TextOf(rows[1]));
    } else if (LibraryOf(object) == Library::kNumpy &&
               nb::cast<int>(nb::handle(object).attr("ndim")) > 0) {
      converter_.NotePlainList(PyObject_Length(object));
    }
    AddOpaque(object,
              TextOf(FromPackage("_arrays", "type_name")(nb::handle(object))));
  }

  // Everything whose type is not one that this file knows.
  void AddOther(PyObject* object) {
    const nb::handle handle(object);
    if (nb::isinstance<Refusal>(handle) && use_ != Use::kObjects) {
      Raise(absl::InvalidArgumentError(nb::cast<Refusal&>(handle).why));
    }
    const nb::object opened = FromPackage("_containers", "as_builtin")(
        handle, use_ == Use::kInPlace,
        converter_.lists_are_rows_ ? nb::cast(converter_.row_dim_.value_or(0))
                                   : nb::none());
    if (!opened.is_none()) {
      return AddContainer(nb::object(opened[0]).ptr(), TextOf(opened[1]));
    }
    LoadImportedLibraries();
    if (use_ == Use::kObjects) return AddPlaceholder(object);
    const nb::object facts =
        FromPackage("_arrays", "as_leaf")(handle, use_ == Use::kInPlace);
    if (facts.is_none()) return AddForeign(object);
    const nb::object leaf = facts[0];
    const auto tag = static_cast<LeafTag>(nb::cast<int>(facts[1]));
    if (PyFloat_CheckExact(leaf.ptr())) {
      Add(PyFloat_AS_DOUBLE(leaf.ptr()), tag);
    } else if (PyTuple_CheckExact(leaf.ptr())) {
      Add(Check(Tensor::Spec(static_cast<DType>(nb::cast<int>(leaf[0])),
                             ToIntegers(leaf[1]))),
          tag);
    } else {
      AddArray(LibraryOf(leaf.ptr()), leaf.ptr(), tag);
    }
  }

  Converter& converter_;
  Use use_;
  TreeBuilder builder_{expected_leaves};
  int64_t text_bytes_ = 0;
  int64_t arrays_ = 0;  // Grows with each one that is not 0-d.
  bool in_list_ = false;
  Path failed_at_;  // From the leaf up.
};

class Converter::Unflattener {
 public:
  Unflattener(const Converter& converter, const Tree& tree)
      : objects_(converter.objects_),
        leaves_(tree.leaves()),
        tracks_(converter.tracks_) {}

  nb::object operator()(TreeNode node) const {
    const Leaf& leaf = leaves_[node.leaf_index()];
    const std::string_view tag = node.tag();
    nb::object made = Make(leaf, tag);
    if (tracks_ && tag == TextOfTag(LeafTag::kRequiresGrad)) {
      const auto* tensor = leaf.get_if<Tensor>();
      if (tensor != nullptr && CanRequireGrad(tensor->dtype())) {
        return made.attr("detach")().attr("requires_grad_")();
      }
    }
    if (tag != TextOfTag(LeafTag::kNumpyScalar)) [[likely]]
      return made;
    return FromPackage("_arrays", "as_numpy_scalar")(made);
  }

 private:
  nb::object Make(const Leaf& leaf, std::string_view tag) const {
    if (const auto* tensor = leaf.get_if<Tensor>()) {
      if (PyObject* whole = ObjectOf(tensor->owner())) {
        return MakeView(whole, *tensor);
      }
      const bool numpy = tag.starts_with(TextOfTag(LeafTag::kNumpy));
      return MakeArray(numpy ? Library::kNumpy : Library::kNone, *tensor);
    }
    if (const auto* number = leaf.get_if<double>()) return nb::float_(*number);
    if (const auto* number = leaf.get_if<int64_t>()) return nb::int_(*number);
    if (const auto* truth = leaf.get_if<bool>()) return nb::bool_(*truth);
    if (const auto* text = leaf.get_if<std::string>()) return MakeText(*text);
    if (const auto* bytes = leaf.get_if<Bytes>()) {
      nb::object data = nb::bytes(bytes->data.data(), bytes->data.size());
      return tag == kEncodedTag ? FromPackage("_values", "decode")(data) : data;
    }
    const auto* opaque = leaf.get_if<Opaque>();
    PyObject* object = opaque != nullptr ? ObjectOf(opaque->object) : nullptr;
    return object != nullptr ? nb::borrow(object) : nb::none();
  }

  // Null unless `owner` is of a leaf that this converter flattened.
  PyObject* ObjectOf(const std::shared_ptr<const void>& owner) const {
    if (owner.owner_before(objects_) || objects_.owner_before(owner)) {
      return nullptr;
    }
    return nb::handle(static_cast<const PyObject*>(owner.get())).ptr();
  }

  const std::shared_ptr<Objects>& objects_;
  absl::Span<const Leaf> leaves_;
  bool tracks_;
};

Converter::Objects::~Objects() {
  const bool has_gil = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
  for (PyObject* object : all) has_gil ? Py_DecRef(object) : Drop(object);
}

Converter::Converter() : objects_(std::make_shared<Objects>()) {
  objects_->all.reserve(expected_leaves);
}

Tree Converter::Flatten(nb::handle object, Use use) {
  tracks_ |= use == Use::kTracked;
  return Flattener(*this, use).Run(object);
}

void Converter::NotePlainList(int64_t length) {
  if (notes_lists_) plain_list_lengths_.insert(length);
}

bool Converter::HasListLikeRows(const Tree& tree) const {
  if (plain_list_lengths_.empty()) return false;
  const int dim = row_dim_.value_or(0);
  return std::ranges::any_of(tree.leaves(), [&](const Leaf& leaf) {
    const auto* tensor = leaf.get_if<Tensor>();
    if (tensor == nullptr || dim >= tensor->ndim() || dim < -tensor->ndim())
      return false;
    return plain_list_lengths_.contains(
        tensor->shape()[dim < 0 ? dim + tensor->ndim() : dim]);
  });
}

std::vector<HeldStorage> Converter::HoldStorage() const {
  std::vector<HeldStorage> held;
  for (PyObject* object : objects_->all) {
    if (LibraryOf(object) == Library::kTorch) held.emplace_back(object);
  }
  return held;
}

nb::list Converter::LeafObjects() const {
  nb::list leaves;
  for (PyObject* object : objects_->all) leaves.append(nb::handle(object));
  return leaves;
}

nb::object Converter::Unflatten(const Tree& tree) const {
  Check(tree.status());
  Unflattener make_leaf(*this, tree);
  return Build(TreeNode(tree), make_leaf);
}

void DefineTrees(nb::module_& module) {
  nb::class_<Refusal>(module, "Refusal",
                      "A leaf that fails its operation on every rank.")
      .def(
          "__init__",
          [](Refusal* self, const nb::str& why) {
            new (self) Refusal{TextOf(why)};
          },
          nb::arg("why"));

  nb::class_<Tracked>(module, "Tracked",
                      "An input whose results say which leaves require grad.")
      .def(nb::init<nb::object>(), nb::arg("tree").none());

  nb::class_<PythonStructure>(module, "Structure",
                              "A tree without its leaves, from flatten.")
      .def(
          "unflatten",
          [](const PythonStructure& self, nb::handle leaves) {
            const nb::tuple all(leaves);
            if (all.size() != self.tree.leaves().size()) {
              throw nb::value_error("the number of leaves has changed");
            }
            auto make_leaf = [&](TreeNode node) -> nb::object {
              return all[node.leaf_index()];
            };
            return Build(TreeNode(self.tree), make_leaf);
          },
          nb::arg("leaves"), "The same containers around other leaves.")
      .def(
          "paths",
          [](const PythonStructure& self) {
            nb::list paths;
            for (const Path& path : self.tree.paths()) {
              paths.append(MakePath(path));
            }
            return paths;
          },
          "The keys that lead to each leaf.");

  module.def(
      "flatten",
      [](nb::handle object) {
        Converter converter;
        Tree tree = converter.Flatten(object, Use::kObjects);
        if (tree.status().ok()) {
          return nb::make_tuple(converter.LeafObjects(),
                                PythonStructure{std::move(tree)});
        }
        TakeCaptured();
        nb::list leaves;
        leaves.append(Refusal{std::string(tree.status().message())});
        return nb::make_tuple(leaves, PythonStructure{});
      },
      nb::arg("tree").none(),
      "The leaves of a tree, depth first, and its structure.");
}

}  // namespace treecomm::python
