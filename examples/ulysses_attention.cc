// Causal grouped-query attention with the sequence split over three ranks,
// which divide neither its rows nor its heads.
//
//   tools/bazel run //examples:ulysses_attention

#include <cmath>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <vector>

#include "treecomm/core/treecomm.h"
#include "treecomm/examples/support.h"

namespace {

using example::Floats;
using example::Numbers;
using treecomm::Communicator;
using treecomm::Dispatched;
using treecomm::SequenceSplit;
using treecomm::Tensor;
using treecomm::Tree;

constexpr int64_t kRows = 10;
constexpr int64_t kWidth = 4;

// Plain attention on the host. Each of (q, k, v) is [rows, heads, width].
Tree Attention(const Tree& qkv) {
  const std::vector<float> q = Floats(qkv[0]);
  const std::vector<float> k = Floats(qkv[1]);
  const std::vector<float> v = Floats(qkv[2]);
  const int64_t heads = std::ssize(q) / (kRows * kWidth);
  const int64_t kv_heads = std::ssize(k) / (kRows * kWidth);
  std::vector<float> out(q.size());
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t at = (row * heads + head) * kWidth;
      float total = 0;
      for (int64_t seen = 0; seen <= row; ++seen) {
        const int64_t kv = (seen * kv_heads + head * kv_heads / heads) * kWidth;
        const float score =
            std::inner_product(&q[at], &q[at] + kWidth, &k[kv], 0.0F);
        const float weight = std::exp(score / std::sqrt(float{kWidth}));
        for (int64_t i = 0; i < kWidth; ++i) out[at + i] += weight * v[kv + i];
        total += weight;
      }
      for (int64_t i = 0; i < kWidth; ++i) out[at + i] /= total;
    }
  }
  return Tensor::Of(out, {kRows, heads, kWidth}).value();
}

// Takes and returns this rank's rows.
absl::StatusOr<Tree> UlyssesAttention(Communicator& comm, const Tree& qkv,
                                      const SequenceSplit& split) {
  absl::StatusOr<Tree> heads = SeqToHeads(comm, qkv, split);
  if (heads.ok()) heads = ToHost(comm, *heads);  // This Attention is a CPU's.
  if (!heads.ok()) return heads.status();
  if (comm.rank() == 0) std::cout << "rank 0 attends to " << *heads << "\n";
  return HeadsToSeq(comm, Attention(*heads), split);
}

absl::Status RunRank(Communicator& comm) {
  const Tree qkv = Tree::Tuple({Numbers({kRows, 8, kWidth}, 1),
                                Numbers({kRows, 4, kWidth}, 2),
                                Numbers({kRows, 4, kWidth}, 3)});
  absl::StatusOr<Dispatched> part = Dispatch(comm, qkv);
  if (!part.ok()) return part.status();
  absl::StatusOr<Tree> rows = UlyssesAttention(comm, part->local, part->split);
  if (!rows.ok()) return rows.status();
  absl::StatusOr<Tree> whole = Undispatch(comm, *rows, part->split);
  if (!whole.ok()) return whole.status();

  absl::Status same = example::ExpectSame(comm, *whole, Attention(qkv));
  if (same.ok() && comm.rank() == 0) {
    std::cout << "with " << part->split.ToString() << ", " << *whole
              << " matches attention on one rank\n";
  }
  return same;
}

}  // namespace

int main() { return example::Main(3, RunRank); }
