#include "treecomm/core/tensor/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <vector>

namespace treecomm::internal {
namespace {

// The addresses from a tensor's lowest byte to just past its highest.
struct Extent {
  uintptr_t begin;
  uintptr_t end;
};

Extent ExtentOf(const Tensor& tensor) {
  const auto first = reinterpret_cast<uintptr_t>(tensor.data());
  if (tensor.is_contiguous()) return {first, first + tensor.num_bytes()};
  const int64_t element = DTypeSize(tensor.dtype());
  Extent extent = {first, first + element};
  const Dims strides = tensor.strides();
  for (int d = 0; d < tensor.ndim(); ++d) {
    const int64_t reach = strides[d] * (tensor.shape()[d] - 1) * element;
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

// Adds stride * x to a sum, for some x from 0 to `steps`.
struct Term {
  int64_t stride;
  int64_t steps;
};

std::vector<Term> TermsOf(const Tensor& tensor) {
  std::vector<Term> terms;
  const Dims strides = tensor.strides();
  for (int d = 0; d < tensor.ndim(); ++d) {
    if (tensor.shape()[d] < 2) continue;
    terms.push_back({std::abs(strides[d]) * DTypeSize(tensor.dtype()),
                     tensor.shape()[d] - 1});
  }
  return terms;
}

void SortByFallingStride(std::vector<Term>& terms) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return a.stride > b.stride; });
}

// Searches for terms that add up to a target, largest stride first.
class SumSearch {
 public:
  explicit SumSearch(std::vector<Term> terms) {
    SortByFallingStride(terms);
    for (const Term& term : terms) {
      if (term.stride == 0 || term.steps == 0) continue;
      if (!terms_.empty() && terms_.back().stride == term.stride) {
        terms_.back().steps += term.steps;
      } else {
        terms_.push_back(term);
      }
    }
    reach_.assign(terms_.size() + 1, 0);
    gcd_.assign(terms_.size() + 1, 0);
    for (size_t i = terms_.size(); i-- > 0;) {
      reach_[i] = reach_[i + 1] + terms_[i].stride * terms_[i].steps;
      gcd_[i] = std::gcd(gcd_[i + 1], terms_[i].stride);
    }
  }

  // Whether a sum may lie from `low` to `high`.
  bool MayReach(int64_t low, int64_t high, size_t i = 0) {
    low = std::max<int64_t>(low, 0);
    high = std::min(high, reach_[i]);
    if (low > high) return false;
    if (i == terms_.size() || --budget_ < 0) return true;
    if (high / gcd_[i] * gcd_[i] < low) return false;
    const auto [stride, steps] = terms_[i];
    for (int64_t x = std::min(steps, high / stride);
         x >= 0 && x * stride + reach_[i + 1] >= low; --x) {
      if (MayReach(low - x * stride, high - x * stride, i + 1)) return true;
    }
    return false;
  }

 private:
  std::vector<Term> terms_;
  std::vector<int64_t> reach_;  // The largest sum of the terms from i on.
  std::vector<int64_t> gcd_;    // What divides every such sum.
  int64_t budget_ = 1 << 20;
};

// Parts tensors by their addresses, and then by those modulo each stride in
// turn: the columns of a matrix differ modulo its row.
class Parting {
 public:
  Parting(absl::Span<const Tensor* const> tensors,
          absl::FunctionRef<bool(absl::Span<const uint32_t>)> visit)
      : tensors_(tensors), visit_(visit) {}

  bool Run() {
    std::vector<Item> items;
    items.reserve(tensors_.size());
    for (uint32_t i = 0; i < tensors_.size(); ++i) {
      items.push_back({ExtentOf(*tensors_[i]), i});
    }
    return Part(absl::MakeSpan(items), std::numeric_limits<int64_t>::max(), 0);
  }

 private:
  struct Item {
    Extent extent;
    uint32_t index;
  };
  static constexpr int kMostModuli = 8;

  // The extents are modulo `modulus`.
  bool Part(absl::Span<Item> items, int64_t modulus, int depth) {
    std::ranges::sort(items, {},
                      [](const Item& item) { return item.extent.begin; });
    for (size_t first = 0; first < items.size();) {
      size_t last = first + 1;
      for (uintptr_t end = items[first].extent.end;
           last < items.size() && items[last].extent.begin < end; ++last) {
        end = std::max(end, items[last].extent.end);
      }
      if (last - first > 1 &&
          !Refine(items.subspan(first, last - first), modulus, depth)) {
        return false;
      }
      first = last;
    }
    return true;
  }

  bool Refine(absl::Span<Item> items, int64_t last_modulus, int depth) {
    int64_t modulus = 0;
    if (items.size() > 2 && depth < kMostModuli) {
      for (const Item& item : items) {
        for (const Term& term : TermsOf(*tensors_[item.index])) {
          if (term.stride < last_modulus)
            modulus = std::max(modulus, term.stride);
        }
      }
    }
    if (modulus == 0) {
      group_.clear();
      for (const Item& item : items) group_.push_back(item.index);
      return visit_(group_);
    }
    const auto start_of = [&](const Item& item) {
      return static_cast<int64_t>(ExtentOf(*tensors_[item.index]).begin %
                                  modulus);
    };
    const int64_t origin = start_of(items[0]);
    for (Item& item : items) {
      const Tensor& tensor = *tensors_[item.index];
      const int64_t begin = (start_of(item) - origin + modulus) % modulus;
      int64_t end = begin + DTypeSize(tensor.dtype());
      for (const Term& term : TermsOf(tensor)) {
        if (term.stride % modulus != 0) end += term.stride * term.steps;
      }
      // One that wraps around may be anywhere.
      item.extent = {static_cast<uintptr_t>(end <= modulus ? begin : 0),
                     static_cast<uintptr_t>(end)};
    }
    return Part(items, modulus, depth + 1);
  }

  const absl::Span<const Tensor* const> tensors_;
  const absl::FunctionRef<bool(absl::Span<const uint32_t>)> visit_;
  std::vector<uint32_t> group_;
};

}  // namespace

void ForEachGroupThatMayOverlap(
    absl::Span<const Tensor* const> tensors,
    absl::FunctionRef<bool(absl::Span<const uint32_t>)> visit) {
  Parting(tensors, visit).Run();
}

bool IsSameView(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() &&
         a.location() == b.location() && a.shape() == b.shape() &&
         ((a.is_contiguous() && b.is_contiguous()) ||
          a.strides() == b.strides());
}

bool Overlap(const Tensor& a, const Tensor& b) {
  const Extent in_a = ExtentOf(a);
  const Extent in_b = ExtentOf(b);
  if (in_a.end <= in_b.begin || in_b.end <= in_a.begin) return false;
  // Count up from the lowest byte of `a` and down from the highest of `b`. They
  // meet if the steps, and the bytes within two elements, cover the distance.
  std::vector<Term> terms = TermsOf(a);
  for (const Term& term : TermsOf(b)) terms.push_back(term);
  const auto distance = static_cast<int64_t>(in_b.end - 1 - in_a.begin);
  const int64_t slack = DTypeSize(a.dtype()) + DTypeSize(b.dtype()) - 2;
  return SumSearch(std::move(terms)).MayReach(distance - slack, distance);
}

bool OverlapsItself(const Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  std::vector<Term> terms = TermsOf(tensor);
  SortByFallingStride(terms);
  // Two indices meet if they first differ in some dim, by one step or more, and
  // the later dims, which may differ either way, make up for it.
  for (size_t d = 0; d < terms.size(); ++d) {
    std::vector<Term> rest = {{terms[d].stride, terms[d].steps - 1}};
    int64_t target = -terms[d].stride;
    for (size_t later = d + 1; later < terms.size(); ++later) {
      rest.push_back({terms[later].stride, 2 * terms[later].steps});
      target += terms[later].stride * terms[later].steps;
    }
    if (SumSearch(std::move(rest)).MayReach(target, target)) return true;
  }
  return false;
}

}  // namespace treecomm::internal
