#include "treecomm/python/native/layouts.h"

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "treecomm/explain/notation.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/keys.h"
#include "treecomm/python/native/option_trees.h"
#include "treecomm/python/native/trees.h"
#include "treecomm/python/native/value_types.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;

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

Layouts::Function ParseText(nb::handle text, nb::handle parts) {
  return Check(explain::ParseLayoutsOfParts(
      TextOf(text), Converter().Flatten(parts, Use::kShapes)));
}

}  // namespace

Layouts ToLayouts(nb::handle object, nb::handle parts) {
  if (PyUnicode_Check(object.ptr())) {
    // One layout for all is quicker to agree on than a function.
    const absl::StatusOr<Layout> only = explain::ParseLayout(TextOf(object));
    return only.ok() ? Layouts(*only) : Layouts(ParseText(object, parts));
  }
  OptionWalk walk(object);
  return ToLayoutsAt(walk, object);
}

void DefineLayouts(nb::module_& module) {
  DefineMesh(module);
  DefineLayout(module);
  module.def(
      "parse_layouts",
      [](const nb::str& text, nb::handle parts) {
        return nb::cpp_function([layout_of = ParseText(text, parts)](
                                    nb::handle path, nb::handle, int ndim) {
          // The text has no condition on dtypes.
          const std::optional<Layout> layout =
              layout_of(ToPath(path), DType::kU8, ndim);
          return layout ? nb::cast(Valid(*layout)) : nb::none();
        });
      },
      "text"_a, "parts"_a.none());
}

}  // namespace treecomm::python
