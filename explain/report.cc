#include "treecomm/explain/report.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "treecomm/core/base/bytes.h"
#include "treecomm/explain/notation.h"

namespace treecomm::explain {
namespace {

using Rank = Explanation::Rank;
using Row = std::vector<std::string>;

// "512 B", "1.50 KiB", "48.0 MiB"
std::string Size(int64_t bytes) {
  if (bytes < 1000) return bytes == 0 ? "0" : absl::StrCat(bytes, " B");
  double value = static_cast<double>(bytes) / 1024;
  std::string_view units = "KMGTPE";
  for (; value >= 999.5; value /= 1024) units.remove_prefix(1);
  const int decimals = value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
  return absl::StrFormat("%.*f %ciB", decimals, value, units[0]);
}

std::string Time(absl::Duration time) {
  const double us = absl::ToDoubleMicroseconds(time);
  if (us < 1e3) return absl::StrFormat("%.0f us", us);
  return us < 1e6 ? absl::StrFormat("%.2f ms", us / 1e3)
                  : absl::StrFormat("%.2f s", us / 1e6);
}

std::string Count(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

// "3" or "0-7"
std::string RunName(int first, int last) {
  return first == last ? absl::StrCat(first) : absl::StrCat(first, "-", last);
}

// Aligns each column to the right.
std::string Table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t c = 0; c < row.size(); ++c)
      widths[c] = std::max(widths[c], row[c].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t c = 0; c < row.size(); ++c) {
      absl::StrAppend(
          &text, std::string(widths[c] - row[c].size() + (c > 0 ? 2 : 0), ' '),
          row[c]);
    }
    text += '\n';
  }
  return text;
}

// The traffic between runs of ranks, of which there are at most `most`.
struct Blocks {
  Blocks(const Explanation& plan, int most)
      : ranks(static_cast<int>(plan.ranks.size())) {
    while (ranks > most * run) run *= 2;
    count = static_cast<int>(internal::CeilDiv(ranks, run));
    bytes.assign(count, std::vector<int64_t>(count));
    for (int from = 0; from < ranks; ++from) {
      for (int to = 0; to < ranks; ++to) {
        largest = std::max(
            largest, bytes[from / run][to / run] += plan.traffic[from][to]);
      }
    }
  }

  std::string Name(int block) const {
    return RunName(block * run, std::min((block + 1) * run, ranks) - 1);
  }
  std::string Note() const {
    return run == 1 ? ""
                    : absl::StrCat(", summed over runs of ", run, " ranks");
  }

  int ranks;
  int run = 1;
  int count = 0;
  int64_t largest = 0;
  std::vector<std::vector<int64_t>> bytes;
};

std::string GroupName(const Explanation::Group& group) {
  return absl::StrCat(FormatLayout(group.src), " to ", FormatLayout(group.dst));
}

std::string Groups(const Explanation& plan) {
  constexpr size_t kMaxLines = 8;
  std::string text;
  for (size_t i = 0; i < std::min(plan.groups.size(), kMaxLines); ++i) {
    const Explanation::Group& group = plan.groups[i];
    absl::StrAppend(
        &text, GroupName(group), ": ",
        group.tensors == 1 ? group.first : Count(group.tensors, "tensor"), ", ",
        Size(group.bytes), group.tensors == 1 ? "" : ", such as " + group.first,
        "\n");
  }
  if (plan.groups.size() > kMaxLines) {
    absl::StrAppend(&text, "and ",
                    Count(plan.groups.size() - kMaxLines, "more pair"),
                    " of layouts\n");
  }
  return plan.groups.empty() ? "No tensor has both layouts.\n" : text;
}

std::string Totals(const Explanation& plan) {
  int64_t received = 0;
  int64_t bound = 0;
  for (const Rank& rank : plan.ranks) {
    received += rank.stats.bytes_received;
    bound += rank.lower_bound;
  }
  const auto fullest =
      std::ranges::max_element(plan.ranks, {}, &Rank::peak_bytes);
  return absl::StrCat(
      "Ranks:          ", plan.ranks.size(), "\n",
      "Rounds:         ", plan.rounds(), ", with up to ",
      Size(plan.options.staging_bytes), " of staging\n",
      "Received:       ", Size(received), " in all, ",
      received == bound ? "exactly the lower bound"
                        : "against a lower bound of " + Size(bound),
      "\n", "Peak memory:    ", Size(fullest->peak_bytes()), ", on rank ",
      fullest - plan.ranks.begin(), "\n",
      "Modelled time:  ", Time(plan.modelled_time), ", on nodes of ",
      Count(plan.options.cost_model.gpus_per_node, "GPU"), " (not measured)\n");
}

// Neighbours that read alike share a row. If rows are still many, each has the
// largest figures of a run.
std::string RankTable(const Explanation& plan) {
  constexpr size_t kMaxRows = 16;
  const int ranks = static_cast<int>(plan.ranks.size());
  for (int run = 1;; run *= 2) {
    std::vector<Row> rows = {{"Rank", "Sent", "Received", "Lower bound",
                              "Messages", "Source", "Result", "Staging",
                              "Peak"}};
    for (int first = 0, row_first = 0; first < ranks; first += run) {
      const int last = std::min(first + run, ranks) - 1;
      const auto most = [&](int64_t (*figure)(const Rank&)) {
        int64_t value = 0;
        for (int r = first; r <= last; ++r)
          value = std::max(value, figure(plan.ranks[r]));
        return value;
      };
      Row row = {
          rows.back()[0],
          Size(most([](const Rank& r) { return r.stats.bytes_sent; })),
          Size(most([](const Rank& r) { return r.stats.bytes_received; })),
          Size(most([](const Rank& r) { return r.lower_bound; })),
          absl::StrCat(most([](const Rank& r) { return r.stats.messages; })),
          Size(most([](const Rank& r) { return r.source_bytes; })),
          Size(most([](const Rank& r) { return r.result_bytes; })),
          Size(most([](const Rank& r) { return r.staging_bytes; })),
          Size(most([](const Rank& r) { return r.peak_bytes(); }))};
      if (row != rows.back()) {
        rows.push_back(std::move(row));
        row_first = first;
      }
      rows.back()[0] = RunName(row_first, last);
    }
    if (rows.size() > kMaxRows + 1) continue;
    return absl::StrCat(
        run == 1 ? "For each rank:\n" : "The most for any one rank:\n",
        Table(rows));
  }
}

std::string TrafficTable(const Explanation& plan) {
  const Blocks blocks(plan, 8);
  if (blocks.largest == 0) return "Nothing travels between ranks.\n";
  std::vector<Row> rows = {{""}};
  for (int from = 0; from < blocks.count; ++from) {
    rows[0].push_back(blocks.Name(from));
    Row& row = rows.emplace_back(Row{blocks.Name(from)});
    for (const int64_t bytes : blocks.bytes[from])
      row.push_back(bytes == 0 ? "." : Size(bytes));
  }
  return absl::StrCat("Traffic from each row to each column", blocks.Note(),
                      ":\n", Table(rows));
}

// From pale to dark blue, for `share` from 0 to 1.
std::string Colour(double share) {
  const auto mix = [&](int pale, int dark) {
    return std::lround(pale + (dark - pale) * share);
  };
  return absl::StrFormat("#%02x%02x%02x", mix(0xd6, 0x08), mix(0xe6, 0x30),
                         mix(0xf7, 0x6b));
}

std::string Text(double x, double y, std::string_view text,
                 std::string_view attributes = "") {
  return absl::StrFormat(
      "<text x=\"%g\" y=\"%g\" %s>%s</text>\n", x, y, attributes,
      absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}}));
}

constexpr int kLeft = 80;
constexpr int kTop = 116;
constexpr int kSide = 576;
constexpr std::string_view kCentred = R"(text-anchor="middle")";

std::string Cells(const Blocks& blocks) {
  const double cell = static_cast<double>(kSide) / blocks.count;
  const double gap = cell >= 16 ? 1 : 0;
  std::string svg;
  for (int from = 0; from < blocks.count; ++from) {
    for (int to = 0; to < blocks.count; ++to) {
      const int64_t bytes = blocks.bytes[from][to];
      if (bytes == 0) continue;
      const double share =
          static_cast<double>(bytes) / static_cast<double>(blocks.largest);
      const double x = kLeft + to * cell;
      const double y = kTop + from * cell;
      absl::StrAppendFormat(
          &svg,
          R"(<rect x="%g" y="%g" width="%g" height="%g" fill="%s"><title>%s to %s: %d bytes</title></rect>)"
          "\n",
          x + gap, y + gap, cell - 2 * gap, cell - 2 * gap, Colour(share),
          blocks.Name(from), blocks.Name(to), bytes);
      if (cell < 64) continue;
      svg +=
          Text(x + cell / 2, y + cell / 2 + 4, Size(bytes),
               absl::StrCat(kCentred, share > 0.5 ? R"( fill="white")" : ""));
    }
  }
  return svg;
}

std::string Axes(const Blocks& blocks) {
  const double cell = static_cast<double>(kSide) / blocks.count;
  std::string svg = absl::StrFormat(
      R"(<rect x="%d" y="%d" width="%d" height="%d" fill="none" stroke="#999"/>)"
      "\n",
      kLeft, kTop, kSide, kSide);
  int step = 1;
  while (step * cell < 36) step *= 2;
  for (int block = 0; block < blocks.count; block += step) {
    const std::string rank = absl::StrCat(block * blocks.run);
    const double middle = (block + 0.5) * cell;
    svg += Text(kLeft + middle, kTop - 8, rank, kCentred);
    svg += Text(kLeft - 8, kTop + middle + 4, rank, R"(text-anchor="end")");
  }
  svg += Text(kLeft + kSide / 2.0, kTop - 28, "Receiving rank", kCentred);
  return svg +
         Text(-(kTop + kSide / 2.0), kLeft - 50, "Sending rank",
              absl::StrCat(kCentred, R"svg( transform="rotate(-90)")svg"));
}

std::string Legend(const Blocks& blocks) {
  constexpr int kY = kTop + kSide + 16;
  constexpr int kWidth = 200;
  if (blocks.largest == 0)
    return Text(kLeft, kY + 11, "Nothing travels between ranks.");
  return absl::StrCat(
      absl::StrFormat(
          R"svg(<linearGradient id="scale"><stop stop-color="%s"/><stop offset="1" stop-color="%s"/></linearGradient>
<rect x="%d" y="%d" width="%d" height="14" fill="url(#scale)"/>
)svg",
          Colour(0), Colour(1), kLeft, kY, kWidth),
      Text(kLeft, kY + 30, "1 B"),
      Text(kLeft + kWidth, kY + 30, Size(blocks.largest),
           R"(text-anchor="end")"),
      Text(kLeft + kWidth + 12, kY + 11,
           absl::StrCat("Bytes", blocks.Note(), ". White is none.")));
}

}  // namespace

std::string Report(const Explanation& plan) {
  return absl::StrCat(Groups(plan), "\n", Totals(plan), "\n", RankTable(plan),
                      "\n", TrafficTable(plan));
}

std::string HeatMap(const Explanation& plan) {
  constexpr size_t kMaxTitleBytes = 60;
  const Blocks blocks(plan, 64);
  int64_t tensors = 0;
  int64_t bytes = 0;
  for (const Explanation::Group& group : plan.groups) {
    tensors += group.tensors;
    bytes += group.bytes;
  }
  std::string title = plan.groups.size() == 1 ? GroupName(plan.groups[0]) : "";
  if (title.empty() || title.size() > kMaxTitleBytes) {
    title = "Traffic among " + Count(blocks.ranks, "rank");
  }
  return absl::StrCat(
      absl::StrFormat(
          R"(<svg xmlns="http://www.w3.org/2000/svg" width="%1$d" height="%2$d" viewBox="0 0 %1$d %2$d" font-family="sans-serif" font-size="12">
<rect width="%1$d" height="%2$d" fill="white"/>
)",
          kLeft + kSide + 32, kTop + kSide + 60),
      Text(kLeft, 32, title, R"(font-size="16" font-weight="bold")"),
      Text(kLeft, 54,
           absl::StrCat(Count(tensors, "tensor"), " of ", Size(bytes),
                        " in all, ", Count(plan.rounds(), "round"), ", ",
                        Time(plan.modelled_time), " modelled")),
      R"(<g shape-rendering="crispEdges">)", "\n", Cells(blocks), Axes(blocks),
      "</g>\n", Legend(blocks), "</svg>\n");
}

}  // namespace treecomm::explain
