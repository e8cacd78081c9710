#include "treecomm/core/plan/cells.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <vector>

namespace treecomm::internal {
namespace {

using Claims = std::vector<const Claim*>;

// Sweeps along the first dim, and cuts each slab along the next.
class Sweep {
 public:
  Sweep(size_t ndim, absl::FunctionRef<bool(const Cell&)> visit)
      : box_(ndim), waiting_(ndim), inside_(ndim), visit_(visit) {}

  bool Cut(size_t d, const Claims& claims) {
    if (d == box_.size()) return visit_({box_, claims});
    const auto start_of = [d](const Claim* c) { return c->box[d].start; };
    const auto end_of = [d](const Claim* c) {
      return c->box[d].start + c->box[d].size;
    };
    Claims& waiting = waiting_[d] = claims;
    std::ranges::sort(waiting, {}, start_of);
    Claims& inside = inside_[d];
    inside.clear();
    int64_t at = 0;
    for (auto next = waiting.begin();
         next != waiting.end() || !inside.empty();) {
      if (inside.empty()) at = start_of(*next);
      for (; next != waiting.end() && start_of(*next) == at; ++next) {
        inside.push_back(*next);
      }
      std::ranges::sort(inside);
      int64_t end = next != waiting.end() ? start_of(*next)
                                          : std::numeric_limits<int64_t>::max();
      for (const Claim* claim : inside) end = std::min(end, end_of(claim));
      box_[d] = {at, end - at};
      if (!Cut(d + 1, inside)) return false;
      at = end;
      std::erase_if(inside, [&](const Claim* c) { return end_of(c) == at; });
    }
    return true;
  }

 private:
  std::vector<Interval> box_;
  // By dim: the claims in the order of their starts, and those in the slab.
  std::vector<Claims> waiting_;
  std::vector<Claims> inside_;
  absl::FunctionRef<bool(const Cell&)> visit_;
};

}  // namespace

void ForEachCell(absl::Span<const Claim> claims,
                 absl::FunctionRef<bool(const Cell&)> visit) {
  Claims filled;
  for (const Claim& claim : claims) {
    if (std::ranges::count(claim.box, 0, &Interval::size) == 0) {
      filled.push_back(&claim);
    }
  }
  if (!filled.empty()) Sweep(filled[0]->box.size(), visit).Cut(0, filled);
}

}  // namespace treecomm::internal
