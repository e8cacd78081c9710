// The NCCL backend's kernels beside a device-to-device copy, on one GPU.
//
//   tools/bazel run //bench:gpu_kernels
//
// `vs_copy` is a kernel's rate over the rate of a cudaMemcpyAsync that reads
// and writes as many bytes. The two take turns, and each one's best time is
// used.

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <limits>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "benchmark/benchmark.h"
#include "treecomm/backends/nccl/gpu_device.h"
#include "treecomm/backends/world.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/packing.h"

namespace treecomm::internal::gpu {
namespace {

constexpr int64_t kBytes = int64_t{64} << 20;
constexpr double kPackTarget = 0.9;
constexpr double kReduceTarget = 0.8;

// Seconds a call. Calls are enqueued back to back, so the GPU never idles.
absl::StatusOr<double> Time(GpuDevice& device, int calls,
                            absl::FunctionRef<absl::Status()> enqueue) {
  TC_RETURN_IF_ERROR(device.queue().Await(absl::OkStatus));
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) TC_RETURN_IF_ERROR(enqueue());
  TC_RETURN_IF_ERROR(device.queue().Await(absl::OkStatus));
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start;
  return time.count() / calls;
}

// A batch that reads and writes 2 * kBytes, given two buffers of that size.
using Prepare = absl::StatusOr<std::unique_ptr<PreparedBatch>> (*)(
    Device& device, std::byte* a, std::byte* b);

absl::Status Compare(benchmark::State& state, GpuDevice& device,
                     Prepare prepare, double target) {
  TC_ASSIGN_OR_RETURN(const Buffer a, device.Allocate(2 * kBytes));
  TC_ASSIGN_OR_RETURN(const Buffer b, device.Allocate(2 * kBytes));
  TC_ASSIGN_OR_RETURN(const auto batch, prepare(device, a.get(), b.get()));
  const auto kernel = [&] { return batch->Run(); };
  const auto copy = [&] {
    return device.Memcpy(b.get(), a.get(), kBytes, Direction::kWithinDevice);
  };

  TC_ASSIGN_OR_RETURN(const double once, Time(device, 1, kernel));
  const int calls = static_cast<int>(std::clamp(0.01 / once, 1.0, 200.0));
  double best_kernel = std::numeric_limits<double>::infinity();
  double best_copy = best_kernel;
  for (auto _ : state) {
    TC_ASSIGN_OR_RETURN(const double copy_time, Time(device, calls, copy));
    TC_ASSIGN_OR_RETURN(const double time, Time(device, calls, kernel));
    best_copy = std::min(best_copy, copy_time);
    best_kernel = std::min(best_kernel, time);
    state.SetIterationTime(time);
  }
  const double ratio = best_copy / best_kernel;
  state.counters["GB/s"] = 2e-9 * kBytes / best_kernel;
  state.counters["vs_copy"] = ratio;
  if (target > 0)
    state.SetLabel(ratio >= target ? "target met" : "TARGET MISSED");
  return absl::OkStatus();
}

// Leaves that are small enough to pack, evenly many of each magnitude, whose
// sizes are multiples of `Unit`. They start as separate allocations do, and
// have the places in the message that the planner gives them.
template <bool Packs, int64_t Unit>
auto MixedLeaves(Device& device, std::byte* leaves, std::byte* flat) {
  constexpr int64_t kLargest = int64_t{1} << 20;
  std::mt19937_64 random(1);
  std::vector<int64_t> sizes;
  PackedLayout layout;
  for (int64_t left = kBytes; left > 0; left -= sizes.back()) {
    const int64_t magnitude =
        int64_t{1} << random() % std::countr_zero(uint64_t{kLargest / Unit});
    sizes.push_back(
        std::min<int64_t>(left, Unit * (magnitude + random() % magnitude)));
    layout.Count(sizes.back());
  }
  layout.Finish();
  CopyBatch batch;
  for (const int64_t bytes : sizes) {
    std::byte* const place = flat + layout.Place(bytes);
    batch.Add(Packs ? leaves : place, Packs ? place : leaves, bytes);
    leaves += AlignUp(bytes, 512);
  }
  return device.Prepare(batch);
}

// Half of each row, as in a shard of the last dim.
auto Columns(Device& device, std::byte* a, std::byte* b) {
  CopyBatch batch;
  batch.AddStrided(a, b, 256, {{kBytes / 256, 512, 256}});
  return device.Prepare(batch);
}

template <int64_t Element>
auto Transposed(Device& device, std::byte* a, std::byte* b) {
  constexpr int64_t kRows = 4096;
  constexpr int64_t kColumns = kBytes / Element / kRows;
  CopyBatch batch;
  batch.AddStrided(a, b, Element,
                   {{kRows, Element, kColumns * Element},
                    {kColumns, kRows * Element, Element}});
  return device.Prepare(batch);
}

// Seven sources and a result, half in bf16 and half in f32.
auto MixedMean(Device& device, std::byte* a, std::byte* b) {
  constexpr int64_t kPart = kBytes / 8;
  ReduceBatch batch;
  for (const DType dtype : {DType::kBF16, DType::kF32}) {
    std::vector<ReduceSource> sources(7);
    for (ReduceSource& source : sources)
      source = {std::exchange(a, a + kPart), 1};
    batch.Add(dtype, ReduceOp::kMean, kPart / DTypeSize(dtype), sources,
              std::exchange(b, b + kPart), 7);
  }
  return device.Prepare(batch);
}

absl::Status RunCases(Communicator& comm) {
  auto& device = static_cast<GpuDevice&>(comm.device());
  absl::Status failure;
  const auto add = [&](const char* name, Prepare prepare, double target = 0) {
    const auto run = [&, prepare, target](benchmark::State& state) {
      const absl::Status status = Compare(state, device, prepare, target);
      if (!status.ok()) state.SkipWithError(status.ToString());
      failure.Update(status);
    };
    benchmark::RegisterBenchmark(name, run)
        ->UseManualTime()
        ->Iterations(5)
        ->Unit(benchmark::kMicrosecond);
  };
  add("pack", MixedLeaves<true, 16>, kPackTarget);
  add("unpack", MixedLeaves<false, 16>, kPackTarget);
  add("pack_odd_sizes", MixedLeaves<true, 2>, kPackTarget);
  add("unpack_odd_sizes", MixedLeaves<false, 2>, kPackTarget);
  add("columns", Columns);
  add("transpose_bf16", Transposed<2>);
  add("transpose_f32", Transposed<4>);
  add("mean_mixed", MixedMean, kReduceTarget);
  benchmark::RunSpecifiedBenchmarks();
  return failure;
}

}  // namespace
}  // namespace treecomm::internal::gpu

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const auto world = treecomm::OpenWorld();
  const absl::Status status =
      world.ok()
          ? (*world)->Run(treecomm::internal::gpu::RunCases, {.ranks = 1})
          : world.status();
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
