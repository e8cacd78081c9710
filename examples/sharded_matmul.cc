// x @ w + bias as a distributed operator: CallSharded brings the arguments to
// the layouts that each layout of the output needs. Three of four ranks
// compute.
//
//   tools/bazel run //examples:sharded_matmul

#include <cstdint>
#include <iostream>
#include <vector>

#include "treecomm/core/treecomm.h"
#include "treecomm/examples/support.h"

namespace {

using example::Floats;
using example::Numbers;
using treecomm::Communicator;
using treecomm::DType;
using treecomm::Layout;
using treecomm::Layouts;
using treecomm::Mesh;
using treecomm::Partial;
using treecomm::Placement;
using treecomm::Replicate;
using treecomm::Shard;
using treecomm::ShardedOperator;
using treecomm::Tensor;
using treecomm::Tree;

// On the host. The arguments are ([x, w], {"bias": bias}).
Tree Matmul(const Tree& args) {
  const Tensor x = args[0][0].as<Tensor>().value();
  const int64_t rows = x.shape()[0];
  const int64_t inner = x.shape()[1];
  const std::vector<float> a = Floats(x);
  const std::vector<float> b = Floats(args[0][1]);
  const std::vector<float> bias = Floats(args[1]["bias"]);
  const int64_t columns = std::ssize(bias);
  std::vector<float> y;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      float& sum = y.emplace_back(bias[j]);
      for (int64_t k = 0; k < inner; ++k) {
        sum += a[i * inner + k] * b[k * columns + j];
      }
    }
  }
  return Tensor::Of(y, {rows, columns}).value();
}

Layouts OfArguments(const Mesh& mesh, const Placement& x, const Placement& w,
                    const Placement& bias) {
  return Layouts::List({Layouts::List({Layout(mesh, {x}), Layout(mesh, {w})}),
                        Layouts::Dict({{"bias", Layout(mesh, {bias})}})});
}

absl::StatusOr<Layouts> Wanted(const Layout& output) {
  const Mesh& mesh = output.mesh();
  if (output == Layout(mesh, {Shard{0}})) {
    return OfArguments(mesh, Shard{0}, Replicate{}, Replicate{});
  }
  if (output == Layout(mesh, {Shard{1}})) {
    return OfArguments(mesh, Replicate{}, Shard{1}, Shard{0});
  }
  if (output == Layout(mesh, {Partial{}})) {  // The bias is added once.
    return OfArguments(mesh, Shard{1}, Shard{0}, Partial{});
  }
  return absl::InvalidArgumentError("no matmul gives " + output.ToString());
}

absl::StatusOr<Tree> ShardedMatmul(Communicator& comm, const Tree& args,
                                   const Layouts& layouts,
                                   const Layout& output) {
  const ShardedOperator matmul = {
      .output_schema = Tensor::Spec(DType::kF32, {0, 0}).value(),
      .output_layout = output,
      .wanted = Wanted,
      .local = [&](const Tree& local) {
        absl::StatusOr<Tree> host = ToHost(comm, local);
        return host.ok() ? Matmul(*host) : host;
      }};
  return CallSharded(comm, args, layouts, matmul);
}

absl::Status RunRank(Communicator& comm) {
  const Tree whole =
      Tree::Tuple({Tree::List({Numbers({7, 8}, 1), Numbers({8, 5}, 2)}),
                   Tree::Dict({{"bias", Numbers({5}, 3)}})});
  const Mesh mesh({3});
  const Layouts layouts = OfArguments(mesh, Shard{0}, Shard{1}, Replicate{});
  const absl::StatusOr<Tree> args = Distribute(comm, whole, layouts);
  if (!args.ok()) return args.status();

  for (const Placement& placement :
       std::vector<Placement>{Shard{0}, Shard{1}, Partial{}}) {
    const Layout output(mesh, {placement});
    const absl::StatusOr<Tree> y = ShardedMatmul(comm, *args, layouts, output);
    if (!y.ok()) return y.status();
    const absl::StatusOr<Tree> all = Collect(comm, *y, output);
    if (!all.ok()) return all.status();
    absl::Status same = example::ExpectSame(comm, *all, Matmul(whole));
    if (!same.ok()) return same;

    const absl::StatusOr<std::vector<Tree>> parts = Gather(comm, *y);
    if (!parts.ok()) return parts.status();
    if (comm.rank() != 0) continue;
    std::cout << output.ToString() << ": " << Tree::List(*parts)
              << " make up the product\n";
  }
  return absl::OkStatus();
}

}  // namespace

int main() { return example::Main(4, RunRank); }
