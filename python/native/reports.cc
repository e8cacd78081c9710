#include "treecomm/python/native/reports.h"

#include <string_view>
#include <vector>

#include "treecomm/explain/explain.h"
#include "treecomm/explain/notation.h"
#include "treecomm/explain/report.h"
#include "treecomm/explain/tensor_notation.h"
#include "treecomm/python/native/arguments.h"
#include "treecomm/python/native/layouts.h"
#include "treecomm/python/native/trees.h"
#include "treecomm/tools/explain/command.h"

namespace treecomm::python {
namespace {

using nb::literals::operator""_a;

// Of a list of bytes, which must outlive them.
std::vector<std::string_view> ViewsOf(const nb::list& words) {
  std::vector<std::string_view> views;
  for (const nb::handle word : words) {
    const auto bytes = nb::cast<nb::bytes>(word);
    views.emplace_back(bytes.c_str(), bytes.size());
  }
  return views;
}

// The fields of treecomm.Explanation. If `operands` has any, they stand for
// `tree`.
nb::object Explain(nb::handle tree, const nb::list& operands, nb::handle src,
                   nb::handle dst, int ranks, int gpus_per_node,
                   const CommunicatorOptions& communicator) {
  const Tree specs = operands.size() > 0
                         ? Check(explain::ReadTensors(ViewsOf(operands), ""))
                         : Converter().Flatten(tree, Use::kShapes);
  Check(specs.status());
  const auto to_layouts = [&](nb::handle layouts) {
    return PyUnicode_Check(layouts.ptr())
               ? Check(explain::ParseLayouts(TextOf(layouts), specs))
               : ToLayouts(layouts, tree);
  };
  const Layouts from = to_layouts(src);
  const Layouts to = to_layouts(dst);
  explain::ExplainOptions options = {
      .ranks = ranks, .staging_bytes = communicator.staging_bytes};
  options.cost_model.gpus_per_node = gpus_per_node;
  const explain::Explanation plan = CheckWithoutGil(
      [&] { return explain::Explain(specs, from, to, options); });
  nb::list costs;
  for (const explain::Explanation::Rank& rank : plan.ranks) {
    costs.append(FromPackage("_reports", "RankCost")(
        MakeStats(rank.stats), rank.lower_bound, rank.peak_bytes()));
  }
  nb::list traffic;
  for (const auto& row : plan.traffic) traffic.append(nb::list(MakeTuple(row)));
  return nb::make_tuple(
      plan.rounds(), costs, traffic, absl::ToDoubleSeconds(plan.modelled_time),
      MakeText(explain::Report(plan)), MakeText(explain::HeatMap(plan)));
}

}  // namespace

nb::object MakeStats(const Stats& stats) {
  return FromPackage("_reports", "Stats")(
      stats.rounds, stats.messages, stats.bytes_sent, stats.bytes_received,
      stats.control_bytes);
}

void DefineReports(nb::module_& module) {
  module.def("explain", Explain, "tree"_a.none(), "operands"_a, "src"_a.none(),
             "dst"_a.none(), "ranks"_a, "gpus_per_node"_a, "options"_a);
  module.def(
      "explain_command",
      [](const nb::list& arguments) {
        const std::vector<std::string_view> views = ViewsOf(arguments);
        return MakeText(
            CheckWithoutGil([&] { return explain::RunCommand(views, ""); }));
      },
      "arguments"_a);
  module.def(
      "parse_bytes",
      [](const nb::str& text) {
        return Check(explain::ParseBytes(TextOf(text)));
      },
      "text"_a);
}

}  // namespace treecomm::python
