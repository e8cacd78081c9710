// What the conformance suite cannot ask of every backend: the kernels against
// the host's, streams and graphs. It runs on the stand-in and on real GPUs.

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "gtest/gtest.h"
#include "treecomm/backends/host/kernels.h"
#include "treecomm/backends/nccl/gpu_device.h"
#include "treecomm/backends/nccl/kernels/table_builder.h"
#include "treecomm/backends/nccl/nccl_backend.h"
#include "treecomm/backends/nccl/test_util.h"
#include "treecomm/backends/world.h"
#include "treecomm/tests/model/random.h"

namespace treecomm::internal::gpu {
namespace {

using model::Random;

void RunOn(int ranks, World::RankFunction function) {
  static const auto world = OpenWorld();
  ASSERT_TRUE(IsOk(world.status()));
  EXPECT_OK(
      (*world)->Run(function, {.ranks = std::min(ranks, (*world)->max_ranks()),
                               .communicator = {.timeout = absl::Minutes(1)}}));
}

GpuDevice& DeviceOf(Communicator& comm) {
  return static_cast<GpuDevice&>(comm.device());
}

// The same random bytes on the host and on the device, aligned alike.
class Mirror {
 public:
  Mirror(Device& device, int64_t bytes, Random& random)
      : device_(device),
        bytes_(bytes),
        words_(bytes / sizeof(Line) + 1),
        memory_(device.Allocate(bytes).value()) {
    for (Line& line : words_) line = {random.Next(), random.Next()};
    CopyBatch upload;
    upload.Add(host(), gpu(), bytes);
    EXPECT_OK(device.Upload(upload, gpu(), bytes));
  }

  std::byte* host() { return reinterpret_cast<std::byte*>(words_.data()); }
  std::byte* gpu() { return memory_.get(); }
  std::byte* side(bool on_gpu) { return on_gpu ? gpu() : host(); }

  // -1 if there is none.
  int64_t FirstDifference() {
    std::vector<std::byte> actual(bytes_);
    EXPECT_OK(device_.Download(gpu(), actual.data(), bytes_));
    if (std::memcmp(actual.data(), host(), bytes_) == 0) return -1;
    return std::mismatch(actual.begin(), actual.end(), host()).first -
           actual.begin();
  }

 private:
  struct alignas(16) Line {
    uint64_t low;
    uint64_t high;
  };

  Device& device_;
  int64_t bytes_;
  std::vector<Line> words_;
  Buffer memory_;
};

struct Box {
  int64_t src = 0;
  int64_t dst = 0;
  DType from = DType::kU8;
  DType to = DType::kU8;
  std::vector<CopyDim> dims;
};

// Lays out one side of a box from `end` on, and moves `end` past it.
int64_t LayOut(Box& box, int64_t CopyDim::* stride, Random& random,
               int64_t& end) {
  const bool source = stride == &CopyDim::src_stride;
  int64_t first =
      (end + 15) / 16 * 16 + (random.OneIn(3) ? random.Below(16) : 0);
  const int64_t element = DTypeSize(source ? box.from : box.to);
  int64_t extent = element;
  end = first + extent;
  std::vector<int> order = random.Permutation(box.dims.size());
  if (random.OneIn(2)) std::sort(order.begin(), order.end());
  for (const int d : order) {
    CopyDim& dim = box.dims[d];
    if (source && random.OneIn(10)) continue;  // Expanded.
    dim.*stride = extent + (random.OneIn(5) ? element : 0);
    extent = dim.*stride * dim.size;
    end += dim.*stride * (dim.size - 1);
    if (!random.OneIn(8)) continue;
    first += dim.*stride * (dim.size - 1);
    dim.*stride = -(dim.*stride);
  }
  return first;
}

// The last box ends where its memory does, so an overrun leaves the allocation.
std::vector<Box> RandomBoxes(int count, Random& random, int64_t& src_end,
                             int64_t& dst_end) {
  std::vector<Box> boxes(count);
  for (Box& box : boxes) {
    box.from = box.to = random.Pick(
        {DType::kU8, DType::kU16, DType::kU32, DType::kU64, DType::kC128});
    if (random.OneIn(4)) {
      for (DType* dtype : {&box.from, &box.to}) {
        *dtype = random.Pick({DType::kF8E4M3FN, DType::kF8E5M2, DType::kF16,
                              DType::kBF16, DType::kF32, DType::kF64});
      }
    }
    int64_t room = count > 10 ? 300 : 40'000;
    for (int dims = random.Below(5); dims > 0; --dims) {
      const int64_t most = dims == 1 && box.dims.empty() ? room : 150;
      box.dims.push_back({random.Between(1, std::min(room, most)), 0, 0});
      room /= box.dims.back().size;
    }
    box.src = LayOut(box, &CopyDim::src_stride, random, src_end);
    box.dst = LayOut(box, &CopyDim::dst_stride, random, dst_end);
  }
  return boxes;
}

absl::Status CheckCopies(GpuDevice& device, uint64_t seed) {
  Random random(seed);
  int64_t src_bytes = 0;
  int64_t dst_bytes = 0;
  const auto boxes = RandomBoxes(seed % 8 == 0 ? 200 : 1 + random.Below(3),
                                 random, src_bytes, dst_bytes);
  Mirror src(device, src_bytes, random);
  Mirror dst(device, dst_bytes, random);
  CopyBatch batches[2];
  for (const bool on_gpu : {false, true}) {
    for (const Box& box : boxes) {
      batches[on_gpu].AddElements(src.side(on_gpu) + box.src, box.from,
                                  dst.side(on_gpu) + box.dst, box.to, box.dims);
    }
  }
  RunOnHost(batches[0]);
  // Cut up as a copy of more than 2^30 words would be.
  TC_ASSIGN_OR_RETURN(const Table cut, BuildTable(batches[1], 3000));
  if (seed % 2 == 1 && cut.overflow.empty()) {
    TC_RETURN_IF_ERROR(device.queue().Submit([&](Stream stream) {
      return device.vendor().cuda->Launch(cut.kernel, cut.args, stream);
    }));
  } else {
    TC_RETURN_IF_ERROR(device.Run(batches[1]));
  }
  EXPECT_EQ(dst.FirstDifference(), -1) << "seed " << seed;
  return absl::OkStatus();
}

TEST(Kernels, CopyAndCastAsTheHostDoes) {
  RunOn(1, [](Communicator& comm) {
    for (uint64_t seed = 0; seed < 540; ++seed) {
      TC_RETURN_IF_ERROR(CheckCopies(DeviceOf(comm), seed));
    }
    return absl::OkStatus();
  });
}

CopyTask TaskFor(uintptr_t src, uintptr_t dst, int64_t element,
                 absl::Span<const CopyDim> dims) {
  CopyBatch batch;
  batch.AddStrided(reinterpret_cast<std::byte*>(src),
                   reinterpret_cast<std::byte*>(dst), element, dims);
  const KernelArgs args = BuildTable(batch).value().args;
  CopyTask task;
  std::memcpy(&task, args.inline_table + args.tasks_offset, sizeof(task));
  return task;
}

TEST(Kernels, CopyWithTheWidestWordThatAlignmentAllows) {
  EXPECT_EQ(TaskFor(0x1000, 0x2000, 1001, {}).unit, 16);
  EXPECT_EQ(TaskFor(0x1003, 0x2003, 1001, {}).unit, 16);
  EXPECT_EQ(TaskFor(0x1004, 0x2000, 1001, {}).unit, 4);
  EXPECT_EQ(TaskFor(0x1000, 0x2000, 2, {{9, 128, 64}, {32, 2, 2}}).unit, 16);
  EXPECT_EQ(TaskFor(0x1000, 0x2000, 2, {{9, 130, 64}, {32, 2, 2}}).unit, 2);
  EXPECT_EQ(TaskFor(0x1000, 0x2000, 4, {{64, 4, 128}, {32, 256, 4}}).form,
            CopyTask::Form::kTransposed);
  EXPECT_EQ(TaskFor(0x1000, 0x2000, 1, {{int64_t{5} << 30, 2, 1}}).units,
            uint32_t{5} << 27);
}

// One launch has every dtype with every op, on random bits: NaNs, infinities
// and subnormals are among them.
absl::Status CheckReductions(Device& device, uint64_t seed) {
  constexpr int64_t kRoom = 40'000;
  constexpr int kCases = kNumDTypes * kNumReduceOps;
  Random random(seed);
  Mirror src(device, 5 * kRoom, random);
  Mirror dst(device, kCases * kRoom, random);
  ReduceBatch batches[2];
  for (int i = 0; i < kCases; ++i) {
    const auto dtype = static_cast<DType>(i / kNumReduceOps);
    const auto op = static_cast<ReduceOp>(i % kNumReduceOps);
    if (!CanReduce(dtype, op)) continue;
    const int64_t width = DTypeSize(ReducedDType(dtype, op));
    const int64_t count = random.Between(1, (kRoom - 16) / width);
    const int64_t target = i * kRoom + (random.OneIn(5) ? width : 0);
    std::vector<ReduceSource> sources[2];
    for (int s = random.Below(5); s > 0; --s) {
      const int64_t offset =
          s * kRoom + (random.OneIn(9) ? DTypeSize(dtype) : 0);
      const bool in_place = s == 2 && ReducedDType(dtype, op) == dtype;
      const double weight = random.Fraction();
      for (const bool on_gpu : {false, true}) {
        sources[on_gpu].push_back(
            {in_place ? dst.side(on_gpu) + target : src.side(on_gpu) + offset,
             weight});
      }
    }
    for (const bool on_gpu : {false, true}) {
      batches[on_gpu].Add(dtype, op, count, sources[on_gpu],
                          dst.side(on_gpu) + target, 1.7);
    }
  }
  RunOnHost(batches[0]);
  TC_ASSIGN_OR_RETURN(const auto prepared, device.Prepare(batches[1]));
  TC_RETURN_IF_ERROR(prepared->Run());
  const int64_t wrong = dst.FirstDifference();
  EXPECT_EQ(wrong, -1) << "seed " << seed << ", case " << wrong / kRoom;
  return absl::OkStatus();
}

TEST(Kernels, ReduceToTheHostsBits) {
  RunOn(1, [](Communicator& comm) {
    for (uint64_t seed = 0; seed < 5; ++seed) {
      TC_RETURN_IF_ERROR(CheckReductions(comm.device(), seed));
    }
    return absl::OkStatus();
  });
}

TEST(Kernels, ConvertToAndFromF32WithTheHostsBits) {
  RunOn(1, [](Communicator& comm) {
    constexpr int64_t kRoom = 40'000;
    Random random(1);
    Mirror src(comm.device(), 3 * kRoom, random);
    Mirror dst(comm.device(), 8 * kRoom, random);
    ReduceBatch batches[2];
    for (int i = 0; i < 8; ++i) {
      const DType half = i % 2 == 0 ? DType::kF16 : DType::kBF16;
      const bool widens = i / 2 % 2 == 0;
      const int64_t shift = i < 4 ? 0 : 4;
      for (const bool on_gpu : {false, true}) {
        const std::byte* const from = src.side(on_gpu) + shift;
        batches[on_gpu].AddConverting(
            widens ? half : DType::kF32,
            widens ? ReduceOp::kSum : ReduceOp::kMean,
            widens ? DType::kF32 : half, 9001,
            {{from, 1}, {from + kRoom, 1}, {from + 2 * kRoom, 1}},
            dst.side(on_gpu) + i * kRoom + shift, 3);
      }
    }
    RunOnHost(batches[0]);
    TC_RETURN_IF_ERROR(comm.device().Run(batches[1]));
    EXPECT_EQ(dst.FirstDifference(), -1);
    return absl::OkStatus();
  });
}

TEST(Device, MovesMoreThanOneChunkAndRefusesTooMuch) {
  RunOn(1, [](Communicator& comm) {
    Random random(1);
    EXPECT_EQ(Mirror(comm.device(), (16 << 20) + 5, random).FirstDifference(),
              -1);
    EXPECT_TRUE(absl::IsResourceExhausted(
        comm.device().Allocate(int64_t{1} << 45).status()));
    comm.device().ReleaseUnusedMemory();
    return ExpectWorking(comm);
  });
}

// A second communicator on the same GPUs, whose stream the test chooses.
absl::Status WithStreams(
    Communicator& world,
    absl::FunctionRef<absl::Status(Communicator&, absl::Span<const Stream>,
                                   Stream& current)>
        function) {
  CudaApi& cuda = *DeviceOf(world).vendor().cuda;
  std::vector<Stream> streams;
  const absl::Cleanup destroy = [&] {
    for (Stream stream : streams) cuda.DestroyStream(stream);
  };
  while (streams.size() < 3) {
    TC_ASSIGN_OR_RETURN(Stream stream, cuda.CreateStream());
    streams.push_back(stream);
  }
  Stream current = streams[0];
  const auto share = [&](absl::Span<std::byte> id) -> absl::Status {
    const std::string mine(reinterpret_cast<char*>(id.data()), id.size());
    TC_ASSIGN_OR_RETURN(const Tree root, Broadcast(world, mine));
    std::memcpy(id.data(), root.as<std::string>()->data(), id.size());
    return world.Synchronize();
  };
  TC_ASSIGN_OR_RETURN(
      Communicator comm,
      CreateNcclCommunicator(world.rank(), world.size(), share,
                             {.communicator = world.options(),
                              .stream = [&](int) { return current; }}));
  return function(comm, streams, current);
}

TEST(Streams, EachCallMayBeOnAnother) {
  RunOn(3, [](Communicator& world) {
    return WithStreams(
        world,
        [](Communicator& comm, auto streams, Stream& current) -> absl::Status {
          TC_ASSIGN_OR_RETURN(Tree tree, ToDevice(comm, Sample(1)));
          int expected = 1;
          for (int step = 1; step <= 7; ++step, expected *= comm.size()) {
            current = streams[step % streams.size()];
            TC_ASSIGN_OR_RETURN(tree, AllReduce(comm, tree, {.check = false}));
          }
          current = nullptr;
          return ExpectSample(comm, tree, expected);
        });
  });
}

absl::Status CaptureAndReplay(Communicator& comm, Stream stream) {
  CudaApi& cuda = *DeviceOf(comm).vendor().cuda;
  TC_ASSIGN_OR_RETURN(const Tree tree, ToDevice(comm, Sample(1)));
  TC_ASSIGN_OR_RETURN(Prepared sum,
                      PrepareAllReduce(comm, tree, {.out = &tree}));
  TC_RETURN_IF_ERROR(sum.Run());  // NCCL connects at first use.
  TC_ASSIGN_OR_RETURN(Tree dropped, ToDevice(comm, Sample(1)));
  TC_RETURN_IF_ERROR(comm.Synchronize());

  TC_RETURN_IF_ERROR(cuda.BeginCapture(stream));
  const absl::Status captured = sum.Run();
  dropped = Tree();
  TC_ASSIGN_OR_RETURN(Graph graph, cuda.EndCapture(stream));
  const absl::Cleanup destroy = [&] { cuda.DestroyGraph(graph); };
  TC_RETURN_IF_ERROR(captured);

  int expected = comm.size();  // Capturing runs nothing.
  for (int replay = 0; replay < 3; ++replay, expected *= comm.size()) {
    TC_RETURN_IF_ERROR(ExpectSample(comm, tree, expected));
    TC_RETURN_IF_ERROR(cuda.LaunchGraph(graph, stream));
  }
  TC_RETURN_IF_ERROR(sum.Run());
  return ExpectSample(comm, tree, expected * comm.size());
}

TEST(Graphs, ReplayAPreparedOperation) {
  RunOn(3, [](Communicator& world) {
    return WithStreams(world, [](Communicator& comm, auto, Stream& current) {
      return CaptureAndReplay(comm, current);
    });
  });
}

}  // namespace
}  // namespace treecomm::internal::gpu
