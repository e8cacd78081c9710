#include "treecomm/python/native/layouts.h"

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "treecomm/core/layout/sequence_split.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/keys.h"
#include "treecomm/python/native/option_trees.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;

// C++ finds a bad argument at an operation, and Python at once.
template <typename T>
T Valid(T value) {
  Check(value.status());
  return value;
}

// `hash` gives any hashable object.
template <typename T, typename Hash>
void DefineValue(nb::class_<T>& type, Hash hash) {
  type.def(
          "__eq__", [](const T& a, const T& b) { return a == b; },
          nb::is_operator())
      .def("__hash__", [hash](const T& self) { return nb::hash(hash(self)); })
      .def("__repr__", [](const T& self) { return MakeText(self.ToString()); })
      .def("__copy__", [](nb::handle self) { return self; })
      .def("__deepcopy__", [](nb::handle self, nb::handle) { return self; });
}

Mesh ToMesh(nb::handle nested, nb::handle names) {
  const nb::object grid = FromPackage("_placements", "read_grid")(nested);
  std::vector<std::string> texts;
  if (PyUnicode_Check(names.ptr())) RaiseExpected("a name for each dim", names);
  if (!names.is_none()) {
    for (nb::handle name : names) texts.push_back(TextOf(name));
  }
  return Valid(Mesh(ToIntegers(grid[0]), ToIntegers<std::vector<int>>(grid[1]),
                    std::move(texts)));
}

Mesh SubMesh(const Mesh& mesh, nb::handle dims, int rank) {
  const bool single = PyUnicode_Check(dims.ptr()) || PyLong_Check(dims.ptr());
  std::vector<int> numbers;
  for (nb::handle dim : single ? nb::make_tuple(dims) : nb::tuple(dims)) {
    numbers.push_back(PyUnicode_Check(dim.ptr())
                          ? Check(mesh.DimOf(TextOf(dim)))
                          : ToInteger<int>(dim));
  }
  return Valid(mesh.SubMeshOfDims(numbers, rank));
}

void DefineMesh(nb::module_& module) {
  nb::class_<Mesh> type(module, "Mesh",
                        "Ranks of a communicator in a grid: Mesh([[0, 1], [2, "
                        "3]], names=(\"dp\", "
                        "\"tp\")).");
  DefineValue(type, [](const Mesh& self) { return MakeTuple(self.ranks()); });
  type.def(
          "__init__",
          [](Mesh* self, nb::handle ranks, nb::handle names) {
            new (self) Mesh(ToMesh(ranks, names));
          },
          "ranks"_a, "names"_a = nb::none())
      .def_prop_ro(
          "shape", [](const Mesh& self) { return MakeTuple(self.shape()); },
          "The size of each dim.")
      .def_prop_ro(
          "ranks", [](const Mesh& self) { return MakeTuple(self.ranks()); },
          "All ranks, row by row.")
      .def_prop_ro(
          "names",
          [](const Mesh& self) {
            nb::list names;
            for (const std::string& name : self.names()) {
              names.append(MakeText(name));
            }
            return nb::tuple(names);
          },
          "A name for each dim, or none.")
      .def_prop_ro("ndim", &Mesh::ndim, "The number of dims.")
      .def_prop_ro("size", &Mesh::size, "The number of ranks.")
      .def("__contains__", &Mesh::contains)
      .def(
          "coordinates",
          [](const Mesh& self, int rank) -> nb::object {
            const std::optional<Dims> found = self.CoordinatesOf(rank);
            if (!found) return nb::none();
            return MakeTuple(*found);
          },
          "rank"_a, "A rank's index along each dim, or None outside the mesh.")
      .def("submesh", SubMesh, "dims"_a, "rank"_a,
           "The ranks that differ from `rank` only along these dims, which are "
           "given by name or by number.");
}

nb::object PlacementType(const char* name) {
  return FromPackage("_placements", name);
}

Placement ToPlacement(nb::handle object) {
  const nb::handle type = object.type();
  if (type.is(PlacementType("Replicate"))) return Replicate();
  if (type.is(PlacementType("Partial"))) {
    return Partial{ToReduceOp(object.attr("op"))};
  }
  if (!type.is(PlacementType("Shard"))) {
    RaiseExpected("treecomm's Shard, Replicate or Partial", object);
  }
  Shard shard = {ToInteger<int>(object.attr("dim")),
                 ToEnum<ShardRule>(object.attr("rule"), {"chunk", "balanced"})};
  if (const nb::object sizes = object.attr("sizes"); !sizes.is_none()) {
    shard.sizes = ToIntegers<std::vector<int64_t>>(sizes);
    if (shard.sizes.empty()) RaiseExpected("a size for each rank", sizes);
  }
  return shard;
}

nb::object MakePlacement(const Placement& placement) {
  if (const auto* partial = std::get_if<Partial>(&placement)) {
    return PlacementType("Partial")(MakeText(ReduceOpName(partial->op)));
  }
  const auto* shard = std::get_if<Shard>(&placement);
  if (shard == nullptr) return PlacementType("Replicate")();
  return PlacementType("Shard")(
      shard->dim,
      shard->sizes.empty() ? nb::none() : nb::object(MakeTuple(shard->sizes)),
      shard->rule == ShardRule::kChunk ? "chunk" : "balanced");
}

Layout ToLayout(const Mesh& mesh, nb::handle placements, nb::handle orders) {
  std::vector<Placement> all;
  for (nb::handle one : placements) all.push_back(ToPlacement(one));
  ShardOrder order;
  if (!orders.is_none()) {
    for (nb::handle item : orders.attr("items")()) {
      order[ToInteger<int>(item[0])] = ToIntegers<std::vector<int>>(item[1]);
    }
  }
  return Valid(Layout(mesh, std::move(all), std::move(order)));
}

void DefineLayout(nb::module_& module) {
  nb::class_<Layout> type(
      module, "Layout",
      "How a tensor is spread over a mesh: a placement for each mesh dim.\n\n"
      "Mesh dims that shard one tensor dim nest left to right. `shard_order` "
      "maps a tensor dim to those mesh dims in another order.");
  DefineValue(
      type, [](const Layout& self) { return MakeTuple(self.mesh().ranks()); });
  type.def(
          "__init__",
          [](Layout* self, const Mesh& mesh, nb::handle placements,
             nb::handle shard_order) {
            new (self) Layout(ToLayout(mesh, placements, shard_order));
          },
          "mesh"_a, "placements"_a, "shard_order"_a = nb::none())
      .def_prop_ro(
          "mesh", [](const Layout& self) { return self.mesh(); },
          "The ranks that have a part.")
      .def_prop_ro(
          "placements",
          [](const Layout& self) {
            nb::list all;
            for (const Placement& one : self.placements()) {
              all.append(MakePlacement(one));
            }
            return nb::tuple(all);
          },
          "One for each mesh dim.")
      .def_prop_ro(
          "shard_order",
          [](const Layout& self) {
            nb::dict orders;
            for (const auto& [dim, order] : self.shard_order()) {
              orders[nb::int_(dim)] = nb::list(MakeTuple(order));
            }
            return orders;
          },
          "The nestings that are not left to right.")
      .def(
          "box",
          [](const Layout& self, nb::handle shape, int rank) -> nb::object {
            const std::optional<Box> box =
                Check(self.BoxOf(ToIntegers(shape), rank));
            if (!box) return nb::none();
            return nb::make_tuple(MakeTuple(box->offset),
                                  MakeTuple(box->shape));
          },
          "global_shape"_a, "rank"_a,
          "The offset and shape of a rank's part, or None outside the mesh.");
}

void DefineSequenceSplit(nb::module_& module) {
  nb::class_<SequenceSplit> type(module, "SequenceSplit",
                                 "Which rows of a sequence each rank has.");
  DefineValue(type, [](const SequenceSplit& self) {
    return MakeText(self.ToString());
  });
  type.def(
          "__init__",
          [](SequenceSplit* self, nb::handle sizes, int dim) {
            new (self) SequenceSplit(
                Valid(SequenceSplit::FromSizes(ToIntegers(sizes), dim)));
          },
          "sizes"_a, "dim"_a = 0)
      .def_static(
          "balanced",
          [](int64_t length, int ranks, int dim) {
            return Valid(SequenceSplit::Balanced(length, ranks, dim));
          },
          "length"_a, "ranks"_a, "dim"_a = 0,
          "The first ranks get one row more than the rest.")
      .def_static(
          "zigzag",
          [](int64_t length, int ranks, int dim) {
            return Valid(SequenceSplit::Zigzag(length, ranks, dim));
          },
          "length"_a, "ranks"_a, "dim"_a = 0,
          "For causal attention: of 2 * ranks balanced chunks, rank r has "
          "chunk "
          "r and then the r-th from the end.")
      .def_static(
          "interleaved",
          [](int64_t length, int ranks, int dim) {
            return Valid(SequenceSplit::Interleaved(length, ranks, dim));
          },
          "length"_a, "ranks"_a, "dim"_a = 0,
          "Row i is on rank i mod ranks, as a DistributedSampler deals.")
      .def_prop_ro("dim", &SequenceSplit::dim, "The dim that is split.")
      .def_prop_ro("length", &SequenceSplit::length, "The rows of all ranks.")
      .def_prop_ro(
          "sizes",
          [](const SequenceSplit& self) {
            return nb::list(MakeTuple(self.sizes()));
          },
          "The number of rows of each rank.")
      .def(
          "ranges",
          [](const SequenceSplit& self, int rank) {
            if (rank < 0 || rank >= self.ranks()) {
              RaiseExpected("a rank of the split", nb::int_(rank));
            }
            nb::list ranges;
            for (const Interval& rows : self.RangesOf(rank)) {
              ranges.append(nb::handle(&PyRange_Type)(rows.start,
                                                      rows.start + rows.size));
            }
            return ranges;
          },
          "rank"_a, "A rank's rows, in the order in which it holds them.");
}

Layouts FromFunction(nb::handle object) {
  return Layouts(
      [function = Share(nb::borrow(object))](
          const Path& path, DType dtype, int ndim) -> std::optional<Layout> {
        const nb::gil_scoped_acquire gil;
        try {
          const nb::object layout = nb::handle(function.get())(
              MakePath(path), MakeText(DTypeName(dtype)), ndim);
          if (layout.is_none()) return std::nullopt;
          return ToInstance<Layout>(layout, "a Layout or None");
        } catch (const nb::python_error& error) {
          return Layout::Invalid(Refuse(error));
        }
      });
}

Layouts ToLayoutsAt(OptionWalk& walk, nb::handle object) {
  if (nb::isinstance<Layout>(object)) return nb::cast<const Layout&>(object);
  if (object.is_none()) return {};
  if (PyCallable_Check(object.ptr()) != 0) return FromFunction(object);
  std::vector<std::pair<Key, Layouts>> items;
  if (!walk.ForEachChild(object, [&](nb::handle child) {
        Layouts layouts = ToLayoutsAt(walk, child);
        items.emplace_back(walk.path().back(), std::move(layouts));
      })) {
    RaiseExpected("a Layout, None, a function, or a tree of them", object);
  }
  return Layouts::Dict(std::move(items));
}

}  // namespace

Layouts ToLayouts(nb::handle object) {
  OptionWalk walk(object);
  return ToLayoutsAt(walk, object);
}

void DefineLayouts(nb::module_& module) {
  DefineMesh(module);
  DefineLayout(module);
  DefineSequenceSplit(module);
}

}  // namespace treecomm::python
