#include "treecomm/explain/notation.h"

#include <fnmatch.h>

#include <bitset>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/layout/sharding.h"
#include "treecomm/explain/scanner.h"

namespace treecomm::explain {
namespace {

using Span = Scanner::Span;

absl::StatusOr<int> ReadTensorDim(Scanner& in) {
  return in.Number("a tensor dim", -kMaxDims, kMaxDims - 1);
}

// What follows "@": 0-3,8
absl::StatusOr<std::vector<int>> ReadRanks(Scanner& in, int64_t size) {
  const size_t begin = in.Here();
  std::vector<int> ranks;
  std::bitset<kMaxRanks> seen;
  do {
    const size_t run = in.Here();
    TC_ASSIGN_OR_RETURN(const int first, in.Number("a rank", 0, kMaxRanks - 1));
    int last = first;
    if (in.TakeDash()) {
      TC_ASSIGN_OR_RETURN(last,
                          in.Number("the last rank", first, kMaxRanks - 1));
    }
    for (int rank = first; rank <= last; ++rank) {
      if (seen[rank]) {
        return in.Error(in.Since(run),
                        absl::StrCat("rank ", rank, " is in the mesh twice"));
      }
      seen[rank] = true;
      ranks.push_back(rank);
    }
  } while (in.Take({","}));
  if (std::ssize(ranks) == size) return ranks;
  return in.Error(in.Since(begin),
                  absl::StrCat("the mesh has ", size, " rank(s), but this is ",
                               ranks.size()));
}

// dp=2,tp=4@8-15
absl::StatusOr<Mesh> ReadMesh(Scanner& in) {
  const size_t begin = in.Here();
  Dims shape;
  std::vector<std::string> names;
  int64_t size = 1;
  do {
    const size_t dim = in.Here();
    if (const std::string_view name = in.TakeName(); !name.empty()) {
      if (!in.Take({"="})) {
        return in.Error(in.Since(dim),
                        "expected a mesh's size, as in 8:S0, 2x4:R,S1 or "
                        "dp=2,tp=4:R,S1");
      }
      names.emplace_back(name);
    }
    TC_ASSIGN_OR_RETURN(const int64_t length,
                        in.Number("a mesh's size", 1, kMaxRanks));
    shape.push_back(length);
    if ((size *= length) > kMaxRanks || shape.size() > kMaxDims) {
      return in.Error(in.Since(begin),
                      absl::StrCat("a mesh has at most ", kMaxRanks,
                                   " ranks, in ", kMaxDims, " dims"));
    }
  } while (in.TakeTimes() || in.Take({",", "*"}));
  const Span dims = in.Since(begin);
  std::vector<int> ranks;
  if (in.Take({"@"})) {
    TC_ASSIGN_OR_RETURN(ranks, ReadRanks(in, size));
  }
  Mesh mesh(shape, std::move(ranks), std::move(names));
  if (!mesh.status().ok()) return in.Error(dims, mesh.status().message());
  return mesh;
}

// What follows "S": 0, or (0, balanced), or (dim=0, sizes=[2, 3])
absl::StatusOr<Shard> ReadShard(Scanner& in) {
  const bool enclosed = in.Take({"("});
  if (enclosed && in.TakeWord({"dim"})) TC_RETURN_IF_ERROR(in.Expect("="));
  Shard shard;
  TC_ASSIGN_OR_RETURN(shard.dim, ReadTensorDim(in));
  if (!enclosed) return shard;
  if (in.Take({","})) {
    if (in.TakeWord({"balanced"})) {
      shard.rule = ShardRule::kBalanced;
    } else if (in.TakeWord({"sizes"})) {
      in.Take({"="});
      const std::string_view closing = in.TakeOpening();
      if (closing.empty()) return in.Expected("'['");
      do {
        TC_ASSIGN_OR_RETURN(const int64_t size,
                            in.Number("a size", 0, kMaxPayloadBytes));
        shard.sizes.push_back(size);
      } while (in.Take({","}));
      TC_RETURN_IF_ERROR(in.Expect(closing));
    } else {
      return in.Expected("balanced or sizes=[...]");
    }
  }
  TC_RETURN_IF_ERROR(in.Expect(")"));
  return shard;
}

// What follows "P": nothing, or (), or (max)
absl::StatusOr<Partial> ReadPartial(Scanner& in) {
  if (!in.Take({"("}) || in.Take({")"})) return Partial();
  in.Take({"'", "\""});
  std::optional<ReduceOp> found;
  if (in.TakeWord({"avg"})) found = ReduceOp::kMean;
  for (const ReduceOp op :
       {ReduceOp::kSum, ReduceOp::kMean, ReduceOp::kMin, ReduceOp::kMax}) {
    if (!found && in.TakeWord({ReduceOpName(op)})) found = op;
  }
  if (!found) return in.Expected("sum, mean, min or max");
  in.Take({"'", "\""});
  TC_RETURN_IF_ERROR(in.Expect(")"));
  return Partial{*found};
}

// PyTorch prints initials with nothing between them: RS(1).
bool AtInitials(Scanner& in) {
  const std::string_view word = in.PeekWord();
  return !word.empty() && word.find_first_not_of("RSPrsp") == word.npos;
}

absl::StatusOr<Placement> ReadPlacement(Scanner& in) {
  const bool initial = AtInitials(in);
  if (initial ? in.Take({"S"}) : in.TakeWord({"Shard"})) return ReadShard(in);
  if (initial ? in.Take({"P"}) : in.TakeWord({"Partial"})) {
    return ReadPartial(in);
  }
  if (!(initial ? in.Take({"R"}) : in.TakeWord({"Replicate"}))) {
    return in.Expected("a placement, such as R, S0 or P");
  }
  if (in.Take({"("})) TC_RETURN_IF_ERROR(in.Expect(")"));
  return Replicate();
}

// What follows "order": (0: tp, dp)
absl::Status ReadOrder(Scanner& in, const Mesh& mesh, ShardOrder& order) {
  TC_RETURN_IF_ERROR(in.Expect("("));
  const size_t begin = in.Here();
  TC_ASSIGN_OR_RETURN(const int dim, ReadTensorDim(in));
  if (order.contains(dim)) {
    return in.Error(in.Since(begin), "this dim has an order already");
  }
  TC_RETURN_IF_ERROR(in.Expect(":"));
  do {
    const size_t entry = in.Here();
    if (const std::string_view name = in.TakeName(); !name.empty()) {
      const absl::StatusOr<int> named = mesh.DimOf(name);
      if (!named.ok())
        return in.Error(in.Since(entry), named.status().message());
      order[dim].push_back(*named);
    } else {
      TC_ASSIGN_OR_RETURN(const int numbered,
                          in.Number("a mesh dim", 0, mesh.ndim() - 1));
      order[dim].push_back(numbered);
    }
  } while (in.Take({","}));
  return in.Expect(")");
}

// A layout, and the tensors that it is for.
struct Rule {
  bool Matches(const std::string& name, int ndim) const {
    return ndim >= least_ndim && ndim <= most_ndim &&
           (!pattern || fnmatch(pattern->c_str(), name.c_str(), 0) == 0);
  }

  Layout layout;
  std::vector<Span> placements;
  Span all_placements;  // With their orders.
  int least_ndim = 0;
  int most_ndim = kMaxDims;
  std::optional<std::string> pattern = {};
  Span pattern_span = {};
};

absl::StatusOr<Rule> ReadLayout(Scanner& in) {
  TC_ASSIGN_OR_RETURN(const Mesh mesh, ReadMesh(in));
  if (!in.Take({":"})) return in.Expected("':' and then the placements");
  const size_t begin = in.Here();
  const std::string_view closing = in.TakeOpening();
  std::vector<Placement> placements;
  std::vector<Span> spans;
  bool closed = closing.empty();
  for (bool more = true; more;) {
    const size_t start = in.Here();
    TC_ASSIGN_OR_RETURN(Placement placement, ReadPlacement(in));
    spans.push_back(in.Since(start));
    if (std::ssize(placements) == mesh.ndim()) {
      return in.Error(spans.back(),
                      absl::StrCat("one placement too many for a mesh of ",
                                   mesh.ndim(), " dim(s)"));
    }
    placements.push_back(std::move(placement));
    // With the rest replicated, any fault is this placement's.
    std::vector<Placement> so_far = placements;
    so_far.resize(mesh.ndim());
    if (const Layout part(mesh, std::move(so_far)); !part.status().ok()) {
      return in.Error(spans.back(), part.status().message());
    }
    more = in.Take({","}) || AtInitials(in);
    if (!closed && in.Take({closing})) {
      closed = true;
      more = false;
    }
  }
  if (std::ssize(placements) < mesh.ndim()) {
    return in.Expected(absl::StrCat(
        "',' and a placement for each of the mesh's ", mesh.ndim(), " dims"));
  }
  if (!closed) TC_RETURN_IF_ERROR(in.Expect(closing));
  ShardOrder order;
  while (in.TakeWord({"order"})) TC_RETURN_IF_ERROR(ReadOrder(in, mesh, order));
  return Rule{Layout(mesh, std::move(placements), std::move(order)),
              std::move(spans), in.Since(begin)};
}

// ndim>=2, or name=*.weight
absl::Status ReadCondition(Scanner& in, Rule& rule) {
  const size_t begin = in.Here();
  if (in.TakeWord({"name"})) {
    if (rule.pattern) {
      return in.Error(in.Since(begin), "a layout takes one name pattern");
    }
    if (!in.Take({"==", "="})) return in.Expected("'='");
    const bool quoted = in.Take({"'", "\""});
    const size_t start = in.Here();
    rule.pattern = in.TakeWhile([](unsigned char c) {
      return c > ' ' && c != ';' && c != '\'' && c != '"';
    });
    if (rule.pattern->empty()) return in.Expected("a pattern, such as *.bias");
    rule.pattern_span = in.Since(start);
    if (quoted && !in.Take({"'", "\""})) return in.Expected("a closing quote");
    return absl::OkStatus();
  }
  if (!in.TakeWord({"ndim"})) return in.Expected("ndim or name");
  const bool less = in.Take({"<"});
  const bool more = !less && in.Take({">"});
  const bool equal = in.Take({"==", "="});
  if (!less && !more && !equal) return in.Expected("=, <, <=, > or >=");
  TC_ASSIGN_OR_RETURN(const int ndim,
                      in.Number("a number of dims", 0, kMaxDims));
  if (!less)
    rule.least_ndim = std::max(rule.least_ndim, ndim + (equal ? 0 : 1));
  if (!more) rule.most_ndim = std::min(rule.most_ndim, ndim - (equal ? 0 : 1));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Rule>> ReadRules(Scanner& in) {
  std::vector<Rule> rules;
  do {
    if (rules.size() == kMaxRules) {
      return in.Expected(absl::StrCat("at most ", kMaxRules, " layouts"));
    }
    TC_ASSIGN_OR_RETURN(Rule rule, ReadLayout(in));
    if (in.TakeWord({"if"})) {
      do {
        TC_RETURN_IF_ERROR(ReadCondition(in, rule));
      } while (in.TakeWord({"and"}));
    }
    rules.push_back(std::move(rule));
  } while (in.Take({";"}) && !in.AtEnd());
  if (!in.AtEnd()) return in.Expected("a condition, ';' or the end");
  return rules;
}

// Null if there is none.
const Rule* FindRule(const std::vector<Rule>& rules, const Path& path,
                     int ndim) {
  const std::string name =
      absl::StrJoin(path, ".", [](std::string* out, const Key& key) {
        *out += key.is_text() ? key.text() : key.ToString();
      });
  for (const Rule& rule : rules) {
    if (rule.Matches(name, ndim)) return &rule;
  }
  return nullptr;
}

std::string Describe(const Path& path, const Tensor& tensor) {
  return absl::StrCat(path.empty() ? "" : PathToString(path) + ": ",
                      tensor.ToString());
}

absl::Status CheckSuits(const Scanner& in, const Rule& rule, const Path& path,
                        const Tensor& tensor, internal::ShardingPool& pool) {
  const Layout& layout = rule.layout;
  absl::Status status = pool.Get(layout, tensor.shape()).status();
  status.Update(internal::CheckPartials(layout, tensor.dtype()));
  if (status.ok()) return status;
  Span span = rule.all_placements;
  std::string hint;
  for (size_t m = 0; m < rule.placements.size() && hint.empty(); ++m) {
    const auto* shard = std::get_if<Shard>(&layout.placements()[m]);
    if (shard == nullptr ||
        internal::ResolveDim(shard->dim, tensor.ndim()).ok()) {
      continue;
    }
    span = rule.placements[m];
    if (path.empty()) break;
    hint = absl::StrCat("\nTo replicate such tensors, start with: ",
                        FormatLayout(Layout::Replicated(layout.mesh())),
                        " if ndim<",
                        shard->dim < 0 ? -shard->dim : shard->dim + 1, ";");
  }
  status = in.Error(
      span, absl::StrCat(Describe(path, tensor), ": ", status.message()));
  return {status.code(), absl::StrCat(status.message(), hint)};
}

absl::Status CheckPatternsUsed(const Scanner& in, absl::Span<const Rule> rules,
                               const std::bitset<kMaxRules>& used) {
  for (size_t i = 0; i < rules.size(); ++i) {
    if (used[i] || !rules[i].pattern) continue;
    return in.Error(rules[i].pattern_span,
                    "no tensor gets this layout; a pattern must match a whole "
                    "name, and the first layout that applies is taken");
  }
  return absl::OkStatus();
}

std::string FormatPlacement(const Placement& placement) {
  if (const auto* partial = std::get_if<Partial>(&placement)) {
    return partial->op == ReduceOp::kSum
               ? "P"
               : absl::StrCat("P(", ReduceOpName(partial->op), ")");
  }
  const auto* shard = std::get_if<Shard>(&placement);
  if (shard == nullptr) return "R";
  if (!shard->sizes.empty()) {
    return absl::StrCat("S(", shard->dim,
                        ",sizes=", ShapeToString(shard->sizes), ")");
  }
  return shard->rule == ShardRule::kBalanced
             ? absl::StrCat("S(", shard->dim, ",balanced)")
             : absl::StrCat("S", shard->dim);
}

}  // namespace

absl::StatusOr<Layout> ParseLayout(std::string_view text) {
  TC_ASSIGN_OR_RETURN(Scanner in, Scanner::Of(text));
  TC_ASSIGN_OR_RETURN(const Rule rule, ReadLayout(in));
  if (!in.AtEnd()) return in.Expected("the end");
  return rule.layout;
}

std::string FormatLayout(const Layout& layout) {
  const Mesh& mesh = layout.mesh();
  std::string text;
  for (int m = 0; m < mesh.ndim(); ++m) {
    if (m > 0) text += mesh.names().empty() ? "x" : ",";
    absl::StrAppend(&text, mesh.names().empty() ? "" : mesh.names()[m] + "=",
                    mesh.shape()[m]);
  }
  const absl::Span<const int> ranks = mesh.ranks();
  for (size_t first = 0, end = 1; first < ranks.size(); first = end++) {
    while (end < ranks.size() && ranks[end] - 1 == ranks[end - 1]) ++end;
    if (end - first == ranks.size() && ranks[0] == 0) break;
    absl::StrAppend(&text, first == 0 ? "@" : ",", ranks[first]);
    if (end - first > 1) absl::StrAppend(&text, "-", ranks[end - 1]);
  }
  for (size_t m = 0; m < layout.placements().size(); ++m) {
    absl::StrAppend(&text, m == 0 ? ":" : ",",
                    FormatPlacement(layout.placements()[m]));
  }
  for (const auto& [dim, order] : layout.shard_order()) {
    absl::StrAppend(&text, " order(", dim, ":", absl::StrJoin(order, ","), ")");
  }
  return text;
}

absl::StatusOr<Layouts> ParseLayouts(std::string_view text, const Tree& tree) {
  TC_RETURN_IF_ERROR(tree.status());
  TC_ASSIGN_OR_RETURN(Scanner in, Scanner::Of(text));
  TC_ASSIGN_OR_RETURN(std::vector<Rule> rules, ReadRules(in));
  const std::vector<Path> paths = tree.paths();
  std::bitset<kMaxRules> used;
  internal::ShardingPool pool;
  absl::Status unsuited;
  for (size_t i = 0; i < paths.size(); ++i) {
    const auto* tensor = tree.leaves()[i].get_if<Tensor>();
    if (tensor == nullptr) continue;
    const Rule* rule = FindRule(rules, paths[i], tensor->ndim());
    if (rule != nullptr) used[rule - rules.data()] = true;
    if (!unsuited.ok()) continue;
    unsuited = rule != nullptr
                   ? CheckSuits(in, *rule, paths[i], *tensor, pool)
                   : in.Expected(absl::StrCat("a layout for ",
                                              Describe(paths[i], *tensor),
                                              ", which meets no condition"));
  }
  // A mistyped pattern may be why a tensor got the wrong layout.
  TC_RETURN_IF_ERROR(CheckPatternsUsed(in, rules, used));
  TC_RETURN_IF_ERROR(unsuited);
  if (rules.size() == 1) return rules[0].layout;
  return Layouts([rules = std::move(rules)](const Path& path, DType, int ndim) {
    const Rule* rule = FindRule(rules, path, ndim);
    return rule != nullptr ? std::optional(rule->layout) : std::nullopt;
  });
}

absl::StatusOr<Layouts::Function> ParseLayoutsOfParts(std::string_view text,
                                                      const Tree& parts) {
  TC_ASSIGN_OR_RETURN(Scanner in, Scanner::Of(text));
  TC_ASSIGN_OR_RETURN(std::vector<Rule> rules, ReadRules(in));
  const std::vector<Path> paths = parts.paths();
  std::bitset<kMaxRules> used;
  // A null or a placeholder may stand for any tensors.
  bool is_complete = parts.status().ok();
  for (size_t i = 0; i < paths.size(); ++i) {
    is_complete &= !parts.leaves()[i].is_null();
    const auto* tensor = parts.leaves()[i].get_if<Tensor>();
    if (tensor == nullptr) continue;
    is_complete &= tensor->ndim() != 1 || tensor->num_bytes() > 0;
    const Rule* rule = FindRule(rules, paths[i], tensor->ndim());
    if (rule != nullptr) used[rule - rules.data()] = true;
  }
  if (is_complete) TC_RETURN_IF_ERROR(CheckPatternsUsed(in, rules, used));
  return [rules = std::move(rules)](const Path& path, DType, int ndim) {
    const Rule* rule = FindRule(rules, path, ndim);
    return std::optional(
        rule != nullptr ? rule->layout
                        : Layout::Invalid(absl::InvalidArgumentError(
                              "the tensor meets no condition of the text")));
  };
}

}  // namespace treecomm::explain
