// The host device's kernels beside memcpy.
//
//   tools/bazel run //bench:kernels
//
// `vs_memcpy` is a kernel's rate over the rate of a memcpy that reads and
// writes as many bytes. The two take turns, and each one's median time is used.

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "treecomm/backends/host/host_device.h"

namespace treecomm {
namespace {

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;

// Warm pages of bytes that are an ordinary number in every dtype.
Buffer Filled(Device& device, int64_t bytes) {
  Buffer buffer = device.Allocate(bytes).value();
  std::memset(buffer.get(), 0x3c, bytes);
  return buffer;
}

// Seconds a call, after one that fills the caches with this work's data.
template <typename Work>
double Time(int64_t calls, Work work) {
  work();
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < calls; ++i) {
    work();
    benchmark::ClobberMemory();
  }
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start;
  return time.count() / static_cast<double>(calls);
}

double Median(std::vector<double>& values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// `traffic` counts the bytes that the batch reads and writes.
template <typename Batch>
void Compare(benchmark::State& state, Device& device, const Batch& batch,
             int64_t traffic) {
  const Buffer from = Filled(device, traffic / 2);
  const Buffer to = Filled(device, traffic / 2);
  const int64_t calls = 1 + kMiB / traffic;
  std::vector<double> kernel, copy;
  bool ok = true;
  for (auto _ : state) {
    copy.push_back(
        Time(calls, [&] { std::memcpy(to.get(), from.get(), traffic / 2); }));
    kernel.push_back(Time(calls, [&] { ok &= device.Run(batch).ok(); }));
    state.SetIterationTime(kernel.back());
  }
  if (!ok) return state.SkipWithError("the batch failed");
  state.counters["GB/s"] = static_cast<double>(traffic) / Median(kernel) / 1e9;
  state.counters["vs_memcpy"] = Median(copy) / Median(kernel);
}

struct Reducing {
  DType dtype;
  ReduceOp op;
  int num_sources;
  int64_t bytes;  // Of each source.
  double weight = 1;
};

void BM_Reduce(benchmark::State& state, const Reducing& r) {
  const std::shared_ptr<Device> device = CreateHostDevice();
  std::vector<Buffer> inputs;
  std::vector<ReduceSource> sources;
  for (int s = 0; s < r.num_sources; ++s) {
    inputs.push_back(Filled(*device, r.bytes));
    sources.push_back({inputs.back().get(), r.weight});
  }
  const Buffer result = Filled(*device, r.bytes);
  ReduceBatch batch;
  batch.Add(r.dtype, r.op, r.bytes / DTypeSize(r.dtype), sources, result.get(),
            r.num_sources * r.weight);
  Compare(state, *device, batch, (r.num_sources + 1) * r.bytes);
}

// A view to make contiguous. Strides are in elements.
struct Packing {
  const char* name;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

void BM_Pack(benchmark::State& state, const Packing& view, int64_t element) {
  std::vector<CopyDim> dims;
  int64_t bytes = element, origin = 0, span = element;
  for (size_t d = view.shape.size(); d-- > 0;) {
    dims.push_back({view.shape[d], view.strides[d] * element, bytes});
    const int64_t reach = (view.shape[d] - 1) * view.strides[d] * element;
    origin -= std::min<int64_t>(reach, 0);
    span += std::abs(reach);
    bytes *= view.shape[d];
  }
  const std::shared_ptr<Device> device = CreateHostDevice();
  const Buffer from = Filled(*device, span);
  const Buffer to = Filled(*device, bytes);
  CopyBatch batch;
  batch.AddStrided(from.get() + origin, to.get(), element, dims);
  Compare(state, *device, batch, 2 * bytes);
}

void BM_AllocateAndRelease(benchmark::State& state) {
  const std::shared_ptr<Device> device = CreateHostDevice();
  for (auto _ : state) {
    absl::StatusOr<Buffer> buffer = device->Allocate(state.range(0));
    benchmark::DoNotOptimize(buffer);
  }
}
BENCHMARK(BM_AllocateAndRelease)->Arg(256)->Arg(64 * kMiB);

template <typename... Args>
void Register(const std::string& name, int64_t bytes, Args... args) {
  benchmark::RegisterBenchmark(name, args...)
      ->UseManualTime()
      ->Iterations(std::clamp<int64_t>(256 * kMiB / bytes, 9, 101))
      ->Unit(benchmark::kMicrosecond);
}

void Register(const Reducing& r) {
  Register(absl::StrCat("reduce/", DTypeName(r.dtype), "/",
                        r.weight == 1 ? "" : "weighted_", ReduceOpName(r.op),
                        "/", r.num_sources, "x", r.bytes),
           r.bytes, BM_Reduce, r);
}

void RegisterAll() {
  for (DType dtype : {DType::kBF16, DType::kF16, DType::kF32}) {
    Register({dtype, ReduceOp::kMean, 2, 32 * DTypeSize(dtype)});
    for (int64_t bytes : {64 * kKiB, kMiB, 64 * kMiB}) {
      Register({dtype, ReduceOp::kSum, 2, bytes});
      Register({dtype, ReduceOp::kMean, 2, bytes});
      Register({dtype, ReduceOp::kMean, 3, bytes, 0.3});
      Register({dtype, ReduceOp::kMean, 8, bytes});
      Register({dtype, ReduceOp::kMean, 32, bytes / 4});
      Register({dtype, ReduceOp::kMax, 2, bytes});
    }
  }
  for (DType dtype : {DType::kF8E4M3FN, DType::kF64, DType::kI32}) {
    Register({dtype, ReduceOp::kSum, 2, 64 * kMiB});
  }

  const Packing views[] = {
      {"transposed_256", {256, 256}, {1, 256}},
      {"transposed_1000", {1000, 1000}, {1, 1000}},
      {"transposed_4096", {4096, 4096}, {1, 4096}},
      {"stepped", {2048, 2048}, {4096, 2}},
      {"stepped_transposed", {2048, 2048}, {2, 4096}},
      {"reversed", {2048, 2048}, {2048, -1}},
      {"expanded", {2048, 2048}, {1, 0}},
      {"column_slice", {65536, 3}, {8, 1}},
      {"heads_first", {32, 2048, 64}, {64, 2048, 1}},
      {"channels_first", {8, 3, 336 * 336}, {3 * 336 * 336, 1, 3}},
      {"channels_last", {8, 336 * 336, 3}, {3 * 336 * 336, 1, 336 * 336}},
  };
  for (const Packing& view : views) {
    for (DType dtype : {DType::kU8, DType::kBF16, DType::kF32, DType::kF64}) {
      int64_t bytes = DTypeSize(dtype);
      for (int64_t size : view.shape) bytes *= size;
      Register(absl::StrCat("pack/", view.name, "/", DTypeName(dtype)), bytes,
               BM_Pack, view, DTypeSize(dtype));
    }
  }
}

}  // namespace
}  // namespace treecomm

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  treecomm::RegisterAll();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}
