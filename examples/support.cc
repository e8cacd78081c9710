#include "treecomm/examples/support.h"

#include <iostream>

namespace example {

using treecomm::Tensor;
using treecomm::Tree;

Tensor Numbers(treecomm::Shape shape, int seed) {
  Tensor tensor = Tensor::Zeros(treecomm::DType::kF32, shape).value();
  auto* numbers = static_cast<float*>(tensor.mutable_data());
  for (int64_t i = 0; i < tensor.num_elements(); ++i) {
    numbers[i] = static_cast<float>((i + seed) * (i + 3) % 101 % 7 - 3);
  }
  return tensor;
}

std::vector<float> Floats(const Tree& tensor) {
  return tensor.as<Tensor>().value().ToVector<float>().value();
}

absl::Status ExpectSame(treecomm::Communicator& comm, const Tree& actual,
                        const Tree& expected) {
  const absl::StatusOr<Tree> both =
      ToHost(comm, Tree::List({actual, expected}));
  if (!both.ok()) return both.status();
  if (actual.ToString() != expected.ToString()) {
    return absl::DataLossError("got " + actual.ToString());
  }
  for (const treecomm::Path& path : expected.paths()) {
    if (Floats((*both)[0].At(path)) == Floats((*both)[1].At(path))) continue;
    return absl::DataLossError("wrong elements at " + PathToString(path));
  }
  return absl::OkStatus();
}

int Main(int ranks, treecomm::World::RankFunction function) {
  auto world = treecomm::OpenWorld();
  absl::Status status = world.status();
  if (status.ok()) status = (*world)->Run(function, {.ranks = ranks});
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace example
