// The stand-in's CUDA runtime.

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "treecomm/backends/nccl/stand_in/host_launch.h"
#include "treecomm/backends/nccl/stand_in/machine.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

constexpr size_t kRangesKept = 64;

thread_local std::vector<std::string_view> open_ranges;

// One recording of an event.
struct Marker {
  FakeStream* stream = nullptr;
  bool passed = false;
  VectorClock clock;
};

struct FakeEvent {
  int gpu = 0;
  std::shared_ptr<Marker> marker;  // Null until it is recorded.
};

class MarkerWait final : public Work {
 public:
  explicit MarkerWait(std::shared_ptr<Marker> marker)
      : marker_(std::move(marker)) {}

  Progress Run(Actor& actor) override {
    if (!marker_->passed) return Progress::kBlocked;
    actor.clock.Join(marker_->clock);
    return Progress::kDone;
  }
  std::vector<FakeStream*> Blockers() const override {
    return {marker_->stream};
  }

 private:
  std::shared_ptr<Marker> marker_;
};

size_t HashOf(const std::byte* data, int64_t bytes) {
  return absl::HashOf(
      std::string_view(reinterpret_cast<const char*>(data), bytes));
}

class FakeCuda final : public CudaApi {
 public:
  explicit FakeCuda(std::shared_ptr<Machine> machine)
      : machine_(std::move(machine)), m_(*machine_) {}

  CudaFacts Probe() override {
    return {.driver_version = m_.options.driver_version,
            .runtime_version = NcclStandInOptions().driver_version,
            .gpus = m_.options.gpus};
  }

  int CurrentGpu() override {
    // A thread may have been on the GPUs of an earlier stand-in.
    if (Machine::current_gpu() >= m_.options.gpus) Machine::current_gpu() = -1;
    return Machine::current_gpu();
  }
  absl::Status SetGpu(int gpu) override {
    Machine::Call call(m_, "cudaSetDevice");
    if (gpu < 0 || gpu >= m_.options.gpus)
      return call.Violation("has no such GPU");
    Machine::current_gpu() = gpu;
    return call.MayFail();
  }
  void RelaxCapture() override {
    const Machine::Call call(m_, "cudaThreadExchangeStreamCaptureMode");
  }
  void SynchronizeGpu() override {
    Machine::Call call(m_, "cudaDeviceSynchronize");
    if (!call.NotInCapture().ok()) return;
    ++call.counters().host_waits;
    for (size_t i = 0; i < m_.streams.size(); ++i) {
      const FakeStream& stream = m_.streams[i];
      if (stream.actor.gpu != Gpu()) continue;
      call.BlockUntil([&] { return stream.steps.empty(); });
      m_.known_to_host.Join(stream.actor.clock);
      synchronized_.Join(stream.actor.clock);
    }
  }

  absl::StatusOr<Event> CreateEvent() override {
    Machine::Call call(m_, "cudaEventCreate");
    TC_RETURN_IF_ERROR(call.MayFail());
    ++call.counters().allocations;
    auto* event = m_.NewHandle<Event>("an event");
    events_[event].gpu = Gpu();
    return event;
  }
  void DestroyEvent(Event event) override {
    Machine::Call call(m_, "cudaEventDestroy");
    Release(call, event);
    events_.erase(event);
  }
  absl::Status Record(Event event, Stream stream) override {
    Machine::Call call(m_, "cudaEventRecord");
    TC_ASSIGN_OR_RETURN(FakeEvent * found, UseEvent(call, event));
    if (found->gpu != Gpu()) return call.Violation("uses another GPU's event");
    auto marker = std::make_shared<Marker>();
    TC_ASSIGN_OR_RETURN(marker->stream, call.Open(stream));
    found->marker = marker;
    return call.EnqueueAction(stream, [marker](const Actor& actor) {
      marker->passed = true;
      marker->clock = actor.clock;
      return absl::OkStatus();
    });
  }
  absl::StatusOr<bool> IsDone(Event event) override {
    Machine::Call call(m_, "cudaEventQuery");
    TC_ASSIGN_OR_RETURN(const FakeEvent* found, UseEvent(call, event));
    TC_RETURN_IF_ERROR(m_.violation);
    if (found->marker == nullptr) return true;
    m_.known_to_host.Join(found->marker->clock);
    return found->marker->passed;
  }
  absl::Status SynchronizeEvent(Event event) override {
    Machine::Call call(m_, "cudaEventSynchronize");
    TC_ASSIGN_OR_RETURN(const FakeEvent* found, UseEvent(call, event));
    const std::shared_ptr<Marker> marker = found->marker;
    if (marker == nullptr) return absl::OkStatus();
    if (!marker->passed) ++call.counters().host_waits;
    call.BlockUntil([&] { return marker->passed; });
    m_.known_to_host.Join(marker->clock);
    synchronized_.Join(marker->clock);
    return absl::OkStatus();
  }
  absl::Status StreamWait(Stream stream, Event event) override {
    Machine::Call call(m_, "cudaStreamWaitEvent");
    TC_ASSIGN_OR_RETURN(const FakeEvent* found, UseEvent(call, event));
    if (found->marker == nullptr) return absl::OkStatus();
    return call.Enqueue(stream, [marker = found->marker](FakeStream&) {
      return std::make_unique<MarkerWait>(marker);
    });
  }
  absl::StatusOr<bool> IsCapturing(Stream stream) override {
    Machine::Call call(m_, "cudaStreamIsCapturing");
    TC_RETURN_IF_ERROR(call.MayFail());
    const FakeStream* found = m_.FindStream(stream);
    if (found != nullptr) return found->capture.has_value();
    return call.Violation("uses a stream that does not exist");
  }
  void Pause(Awaited awaited, int64_t attempt) override {
    Machine::Call call(m_, {});
    if (attempt > 0) call.Doze();
    if (awaited != Awaited::kGpu || !call.NotInCapture().ok()) return;
    if (attempt == 0) ++call.counters().host_waits;
    m_.RunAll();
  }

  absl::StatusOr<Pool> CreatePool(absl::Span<const int> /*peers*/) override {
    Machine::Call call(m_, "cudaMemPoolCreate");
    TC_RETURN_IF_ERROR(call.MayFail());
    return m_.NewHandle<Pool>("a memory pool");
  }
  void TrimPool(Pool pool) override {
    Machine::Call call(m_, "cudaMemPoolTrimTo");
    CheckLive(call, pool).IgnoreError();
    call.counters().early_trims += std::any_of(
        m_.streams.begin(), m_.streams.end(), [&](const FakeStream& stream) {
          const Actor& actor = stream.actor;
          return actor.gpu == Gpu() &&
                 last_frees_.of(actor.stream) > synchronized_.of(actor.stream);
        });
  }
  void DestroyPool(Pool pool) override {
    Machine::Call call(m_, "cudaMemPoolDestroy");
    Release(call, pool);
  }
  absl::StatusOr<std::byte*> Allocate(Pool pool, int64_t bytes,
                                      Stream stream) override {
    Machine::Call call(m_, "cudaMallocFromPoolAsync");
    TC_RETURN_IF_ERROR(CheckLive(call, pool));
    TC_RETURN_IF_ERROR(call.Open(stream).status());
    TC_ASSIGN_OR_RETURN(std::byte * address, Reserve(call, Gpu(), bytes));
    // The memory exists only from this point of the stream on.
    TC_RETURN_IF_ERROR(call.EnqueueAction(
        stream, [&m = m_, address, bytes](const Actor& actor) {
          return m.memory.Access(actor, address, bytes, true).status();
        }));
    return address;
  }
  void Free(std::byte* memory, Stream stream) override {
    Machine::Call call(m_, "cudaFreeAsync");
    if (!call.NotInCapture().ok()) return;
    call.EnqueueAction(
            stream,
            [&m = m_, memory](const Actor& actor) {
              TC_ASSIGN_OR_RETURN(
                  const Allocation* found,
                  m.memory.Find(actor.name, actor.gpu, memory, 0));
              const absl::Status status =
                  m.memory.Access(actor, memory, found->bytes, true).status();
              m.memory.Free(*found);
              return status;
            })
        .IgnoreError();
    const FakeStream* open = m_.FindStream(stream);
    if (open == nullptr || open->steps.empty()) return;
    last_frees_.Advance(open->actor.stream, open->steps.back().tick);
  }
  absl::StatusOr<std::byte*> AllocatePinned(int64_t bytes) override {
    Machine::Call call(m_, "cudaHostAlloc");
    return Reserve(call, Memory::kPinned, bytes);
  }
  void FreePinned(std::byte* memory) override {
    Machine::Call call(m_, "cudaFreeHost");
    const auto found =
        m_.memory.Find("cudaFreeHost", Memory::kPinned, memory, 0);
    if (!m_.Report(found.status()).ok() || !call.NotInCapture().ok()) return;
    if ((*found)->in_flight.empty()) return m_.memory.Free(**found);
    call.Violation("frees memory that an enqueued copy uses").IgnoreError();
  }

  absl::Status Memcpy(std::byte* dst, const std::byte* src, int64_t bytes,
                      Direction direction, Stream stream) override {
    Machine::Call call(m_, "cudaMemcpyAsync");
    TC_RETURN_IF_ERROR(call.MayFail());
    TC_ASSIGN_OR_RETURN(const FakeStream* open, call.Open(stream));
    const bool up = direction == Direction::kToDevice;
    const bool down = direction == Direction::kToHost;
    if (std::less()(dst, src + bytes) && std::less()(src, dst + bytes)) {
      return call.Violation("copies between overlapping ranges");
    }
    std::function<absl::Status()> arrive = absl::OkStatus;
    if ((up || down) && !open->capture) {
      TC_ASSIGN_OR_RETURN(arrive, Depart(up ? src : dst, bytes, up));
    }
    return call.EnqueueAction(stream, [=, &m = m_](const Actor& actor) {
      TC_RETURN_IF_ERROR(arrive());
      TC_ASSIGN_OR_RETURN(const std::byte* from,
                          m.memory.Access(actor, src, bytes, false, up));
      TC_ASSIGN_OR_RETURN(std::byte * to,
                          m.memory.Access(actor, dst, bytes, true, down));
      std::memcpy(to, from, bytes);
      return absl::OkStatus();
    });
  }
  absl::Status LoadKernels() override {
    return Machine::Call(m_, "cudaFuncGetAttributes").MayFail();
  }
  absl::Status Launch(Kernel kernel, const KernelArgs& args,
                      Stream stream) override {
    Machine::Call call(m_, "cudaLaunchKernel");
    TC_RETURN_IF_ERROR(call.MayFail());
    if (args.num_tiles == 0) return call.Violation("has an empty grid");
    return call.EnqueueAction(
        stream, [&m = m_, kernel, args](const Actor& actor) {
          return LaunchOnHost(m.memory, actor, kernel, args,
                              m.Below(std::numeric_limits<uint32_t>::max()));
        });
  }

  void PushRange(std::string_view name) override {
    Machine::Call call(m_, "nvtxDomainRangePushEx");
    open_ranges.push_back(name);
    std::vector<std::string>& ranges = call.counters().ranges;
    if (ranges.size() == kRangesKept) ranges.erase(ranges.begin());
    ranges.push_back(absl::StrJoin(open_ranges, "/"));
  }
  void PopRange() override {
    Machine::Call call(m_, "nvtxDomainRangePop");
    if (!open_ranges.empty()) return open_ranges.pop_back();
    call.Violation("has no range to end").IgnoreError();
  }

  absl::StatusOr<Stream> CreateStream() override {
    Machine::Call call(m_, "cudaStreamCreate");
    TC_RETURN_IF_ERROR(call.MayFail());
    return reinterpret_cast<Stream>(&m_.AddStream(Gpu()));
  }
  void DestroyStream(Stream stream) override {
    Machine::Call call(m_, "cudaStreamDestroy");
    if (const auto open = call.Open(stream); open.ok())
      (*open)->destroyed = true;
  }
  absl::Status BeginCapture(Stream stream) override {
    Machine::Call call(m_, "cudaStreamBeginCapture");
    TC_RETURN_IF_ERROR(call.MayFail());
    TC_ASSIGN_OR_RETURN(FakeStream * open, call.Open(stream));
    if (stream == nullptr || open->capture) {
      return call.Violation(
          "needs a stream that was created, and is not captured");
    }
    open->capture.emplace();
    open->capturer = std::this_thread::get_id();
    return absl::OkStatus();
  }
  absl::StatusOr<Graph> EndCapture(Stream stream) override {
    Machine::Call call(m_, "cudaStreamEndCapture");
    TC_ASSIGN_OR_RETURN(FakeStream * open, call.Open(stream));
    if (!open->capture) return call.Violation("has no capture to end");
    auto* graph = m_.NewHandle<Graph>("a graph");
    graphs_[graph] = *std::exchange(open->capture, std::nullopt);
    return graph;
  }
  absl::Status LaunchGraph(Graph graph, Stream stream) override {
    Machine::Call call(m_, "cudaGraphLaunch");
    TC_RETURN_IF_ERROR(call.MayFail());
    TC_RETURN_IF_ERROR(CheckLive(call, graph));
    TC_ASSIGN_OR_RETURN(FakeStream * open, call.Open(stream));
    for (const auto& [name, make_work] : graphs_[graph])
      m_.Push(*open, name, make_work);
    return absl::OkStatus();
  }
  void DestroyGraph(Graph graph) override {
    Machine::Call call(m_, "cudaGraphExecDestroy");
    Release(call, graph);
    graphs_.erase(graph);
    m_.Changed();
  }

 private:
  static int Gpu() { return std::max(0, Machine::current_gpu()); }

  absl::Status CheckLive(Machine::Call& call, const void* handle) const {
    if (m_.live_handles.contains(reinterpret_cast<uintptr_t>(handle))) {
      return absl::OkStatus();
    }
    return call.Violation("uses a handle that is not alive");
  }

  void Release(Machine::Call& call, const void* handle) {
    if (CheckLive(call, handle).ok()) m_.DropHandle(handle);
  }

  absl::StatusOr<FakeEvent*> UseEvent(Machine::Call& call, Event event) {
    TC_RETURN_IF_ERROR(call.MayFail());
    TC_RETURN_IF_ERROR(call.NotInCapture());
    TC_RETURN_IF_ERROR(CheckLive(call, event));
    return &events_[event];
  }

  absl::StatusOr<std::byte*> Reserve(Machine::Call& call, int gpu,
                                     int64_t bytes) {
    if (const absl::Status status = call.MayFail(); !status.ok()) {
      return absl::ResourceExhaustedError(status.message());
    }
    TC_RETURN_IF_ERROR(call.NotInCapture());
    ++call.counters().allocations;
    return m_.memory.Allocate(gpu, bytes);
  }

  // Notes that a copy will use pinned memory, and returns the check for when it
  // runs. Until then a source must not change, and a target holds poison.
  absl::StatusOr<std::function<absl::Status()>> Depart(const std::byte* pinned,
                                                       int64_t bytes,
                                                       bool source) {
    const auto found =
        m_.memory.Find("cudaMemcpyAsync", Memory::kPinned, pinned, bytes);
    TC_RETURN_IF_ERROR(m_.Report(found.status()));
    auto& in_flight = (*found)->in_flight;
    const bool alone = std::none_of(
        in_flight.begin(), in_flight.end(), [&](const auto& other) {
          return other.first < pinned + bytes &&
                 pinned < other.first + other.second;
        });
    if (alone && !source)
      std::memset(const_cast<std::byte*>(pinned), kPoison, bytes);
    const bool watched = alone && source;
    return [=, &in_flight, entry = in_flight.emplace(pinned, bytes),
            hash = watched ? HashOf(pinned, bytes) : 0] {
      in_flight.erase(entry);
      if (!watched || HashOf(pinned, bytes) == hash) return absl::OkStatus();
      return absl::InternalError(
          "the host wrote to pinned memory before cudaMemcpyAsync had read it");
    };
  }

  const std::shared_ptr<Machine> machine_;
  Machine& m_;
  std::map<Event, FakeEvent> events_;
  std::map<Graph, FakeGraph> graphs_;
  VectorClock last_frees_;
  VectorClock synchronized_;  // What the host has waited for, not just polled.
};

}  // namespace

std::shared_ptr<CudaApi> CreateFakeCuda(std::shared_ptr<Machine> machine) {
  return std::make_shared<FakeCuda>(std::move(machine));
}

}  // namespace treecomm::internal::gpu
