// What the stand-in's CUDA and NCCL share: streams of deferred work, the
// schedule that runs them, and the record of broken rules.
//
// There is no thread here: work runs inside the calls of any rank. Everything
// needs the mutex, which a Machine::Call holds.

#ifndef TREECOMM_BACKENDS_NCCL_STAND_IN_MACHINE_H_
#define TREECOMM_BACKENDS_NCCL_STAND_IN_MACHINE_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "treecomm/backends/nccl/stand_in/memory.h"
#include "treecomm/backends/nccl/stand_in/options.h"
#include "treecomm/backends/nccl/vendor.h"

namespace treecomm::internal::gpu {

struct FakeStream;

// One step on a stream.
class Work {
 public:
  enum class Progress : uint8_t { kBlocked, kSome, kDone };

  virtual ~Work() = default;

  // Called, maybe many times, once the step is the first on its stream.
  virtual Progress Run(Actor& actor) = 0;

  // For a blocked step: the streams whose first steps must all end before it
  // can, and what it waits for, in words.
  virtual std::vector<FakeStream*> Blockers() const { return {}; }
  virtual std::string Describe() const { return "an event is awaited"; }
  // Told that it can never end. Returns false if that is no news.
  virtual bool Stuck(const absl::Status& /*reason*/) { return false; }
};

// Makes a step anew each time that a graph is launched.
using WorkFactory = std::function<std::unique_ptr<Work>(FakeStream&)>;
using FakeGraph = std::vector<std::pair<std::string_view, WorkFactory>>;

struct FakeStream {
  struct Step {
    std::string_view name;
    uint64_t tick;
    VectorClock known_to_host;
    std::unique_ptr<Work> work;
  };

  Actor actor;
  std::deque<Step> steps;
  bool destroyed = false;
  std::optional<FakeGraph> capture;
  std::thread::id capturer;
  // The threads that have a group which NCCL has yet to put here.
  std::vector<std::thread::id> launchers;
};

class Machine {
 public:
  // A vendor's call on the current GPU. It is counted, and may run some work.
  class Call {
   public:
    Call(Machine& machine, std::string_view name);
    ~Call();

    // Fails if the test asked for that.
    absl::Status MayFail();
    // Fails if this thread is capturing.
    absl::Status NotInCapture();
    // Records a broken rule. `problem` follows the call's name.
    absl::Status Violation(std::string_view problem);

    // The stream, if this call may put work on it now.
    absl::StatusOr<FakeStream*> Open(Stream stream);
    absl::Status Enqueue(Stream stream, WorkFactory make_work);
    // For a step that never blocks, and whose error is a broken rule.
    absl::Status EnqueueAction(Stream stream,
                               std::function<absl::Status(Actor&)> action);

    // Runs work, or sleeps with the mutex released, until `done`.
    void BlockUntil(absl::FunctionRef<bool()> done);
    // Sleeps for a moment, unless something changed since this thread last did.
    void Doze();

    NcclStandInCounters& counters();

   private:
    Machine& machine_;
    const std::string_view name_;
    std::unique_lock<std::mutex> lock_;
  };

  explicit Machine(const NcclStandInOptions& machine_options);

  // Of the calling thread; -1 before it has set one.
  static int& current_gpu();
  // Of the calling thread; null outside NcclStandIn::Interleave.
  static const absl::FunctionRef<void(std::string_view)>*& before_call();

  FakeStream& AddStream(int gpu);
  // Null for a handle that is not a live stream.
  FakeStream* FindStream(Stream stream);
  void Push(FakeStream& stream, std::string_view name,
            const WorkFactory& make_work);

  // Runs all the work that can run, and then looks for a deadlock.
  void RunAll();
  // Wakes the threads that wait.
  void Changed();

  // Records `status`, unless it is OK, as a broken rule.
  absl::Status Report(const absl::Status& status);
  uint64_t Below(uint64_t bound) { return random_() % bound; }

  // Handles are never used twice, so a dead one is recognized.
  template <typename Handle>
  Handle NewHandle(std::string_view kind) {
    live_handles.emplace(last_handle_ += 16, kind);
    return reinterpret_cast<Handle>(last_handle_);
  }
  bool DropHandle(const void* handle) {
    return live_handles.erase(reinterpret_cast<uintptr_t>(handle)) != 0;
  }

  const NcclStandInOptions options;
  std::mutex mutex;
  Memory memory;
  std::deque<FakeStream> streams;  // Each GPU's default one, then the others.
  VectorClock known_to_host;
  absl::Status violation;
  std::map<uintptr_t, std::string_view> live_handles;
  std::map<int, NcclStandInCounters> counters;
  // By GPU and name: how many calls are left before the one that fails.
  std::map<std::pair<int, std::string>, int64_t> faults;
  int64_t failed_calls = 0;

 private:
  // Returns false if no stream could do anything.
  bool RunOne();
  bool FindCycle(FakeStream* stream, std::vector<FakeStream*>& path,
                 std::vector<bool>& visited);

  std::mt19937_64 random_;
  std::condition_variable changed_;
  uint64_t version_ = 1;
  uint64_t last_tick_ = 0;
  uintptr_t last_handle_ = 0x1000;
};

std::shared_ptr<CudaApi> CreateFakeCuda(std::shared_ptr<Machine> machine);
std::shared_ptr<NcclApi> CreateFakeNccl(std::shared_ptr<Machine> machine);

}  // namespace treecomm::internal::gpu

#endif  // TREECOMM_BACKENDS_NCCL_STAND_IN_MACHINE_H_
