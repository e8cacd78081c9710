#include "treecomm/python/native/splits.h"

#include <optional>

#include "treecomm/core/layout/head_split.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/value_types.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;

struct Order {
  const char* name;
  SequenceSplit (*make)(int64_t length, int ranks, int dim);
  const char* doc;
};

// By SequenceOrder.
constexpr Order kOrders[] = {
    {"balanced", SequenceSplit::Balanced,
     "The first ranks get one row more than the rest."},
    {"zigzag", SequenceSplit::Zigzag,
     "For causal attention: of 2 * ranks balanced chunks, rank r has chunk r "
     "and then the r-th from the end."},
    {"interleaved", SequenceSplit::Interleaved,
     "Row i is on rank i mod ranks, as a DistributedSampler deals."}};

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
          "of_documents",
          [](nb::handle documents, int ranks, int dim, nb::handle order) {
            return Valid(SequenceSplit::OfDocuments(
                ToBounds(documents), ToSequenceOrder(order), ranks, dim));
          },
          "cu_seqlens"_a, "ranks"_a, "dim"_a = 0, "order"_a = "balanced",
          "The order applies within each packed document. Their bounds rise "
          "from 0 to the length.")
      .def("along", &SequenceSplit::Along, "dim"_a,
           "The same rows, along another dim.")
      .def_prop_ro(
          "order",
          [](const SequenceSplit& self) {
            const std::optional<SequenceOrder> order = self.order();
            return order ? kOrders[static_cast<int>(*order)].name : "sizes";
          },
          "The one that it was made with, or \"sizes\".")
      .def_prop_ro(
          "documents",
          [](const SequenceSplit& self) -> nb::object {
            if (self.documents().empty()) return nb::none();
            return MakeTuple(self.documents());
          },
          "Their bounds, if it was made from several.")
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
  for (const Order& order : kOrders) {
    type.def_static(
        order.name,
        [make = order.make](int64_t length, int ranks, int dim) {
          return Valid(make(length, ranks, dim));
        },
        "length"_a, "ranks"_a, "dim"_a = 0, order.doc);
  }
}

// `tensors` has a count of heads for each, and whether it is a query. Returns
// for each a list of every rank's heads.
nb::list DealHeads(nb::handle tensors, int ranks, nb::handle groups,
                   nb::handle query_heads) {
  if (ranks < 1) RaiseExpected("at least one rank", nb::int_(ranks));
  std::vector<internal::HeadCount> counts;
  for (nb::handle tensor : tensors) {
    counts.push_back({ToInteger(tensor[0]), nb::cast<bool>(tensor[1])});
  }
  const internal::HeadSplit split(counts, ranks, ToOptionalInteger(groups),
                                  ToOptionalInteger(query_heads));
  nb::list all;
  for (const internal::HeadCount count : counts) {
    nb::list by_rank;
    for (const std::vector<Interval>& ranges : Check(split.Deal(count))) {
      nb::list heads;
      for (const Interval range : ranges) {
        for (int64_t i = 0; i < range.size; ++i) heads.append(range.start + i);
      }
      by_rank.append(heads);
    }
    all.append(by_rank);
  }
  return all;
}

}  // namespace

SequenceOrder ToSequenceOrder(nb::handle name) {
  return ToEnum<SequenceOrder>(
      name, {kOrders[0].name, kOrders[1].name, kOrders[2].name});
}

std::vector<int64_t> ToBounds(nb::handle documents) {
  const nb::object list = nb::hasattr(documents, "tolist")
                              ? documents.attr("tolist")()
                              : nb::borrow(documents);
  auto bounds = ToIntegers<std::vector<int64_t>>(list);
  if (bounds.empty()) RaiseExpected("bounds from 0 to the length", documents);
  return bounds;
}

void DefineSplits(nb::module_& module) {
  DefineSequenceSplit(module);
  module.def("deal_heads", DealHeads, "tensors"_a, "ranks"_a, "groups"_a.none(),
             "query_heads"_a.none());
}

}  // namespace treecomm::python
