#include "treecomm/backends/nccl/stand_in/machine.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::internal::gpu {
namespace {

using Schedule = NcclStandInOptions::Schedule;

class Action final : public Work {
 public:
  Action(Machine& machine, std::function<absl::Status(Actor&)> action)
      : machine_(machine), action_(std::move(action)) {}

  Progress Run(Actor& actor) override {
    machine_.Report(action_(actor)).IgnoreError();
    return Progress::kDone;
  }

 private:
  Machine& machine_;
  std::function<absl::Status(Actor&)> action_;
};

}  // namespace

Machine::Call::Call(Machine& machine, std::string_view name)
    : machine_(machine), name_(name), lock_(machine.mutex, std::defer_lock) {
  if (!name.empty() && before_call() != nullptr) (*before_call())(name);
  lock_.lock();
  if (name.empty()) return;
  auto& calls = counters().calls;
  auto count = calls.find(name);
  if (count == calls.end()) count = calls.emplace(name, 0).first;
  ++count->second;
}

Machine::Call::~Call() {
  if (machine_.options.schedule == Schedule::kEager) machine_.RunAll();
  if (machine_.options.schedule != Schedule::kRandom) return;
  // Less often than work is enqueued, so that the streams fall behind.
  if (machine_.Below(16) != 0) return;
  for (uint64_t steps = 1 + machine_.Below(4); steps > 0; --steps) {
    machine_.RunOne();
  }
}

NcclStandInCounters& Machine::Call::counters() {
  return machine_.counters[std::max(0, current_gpu())];
}

absl::Status Machine::Call::MayFail() {
  if (machine_.faults.empty()) return absl::OkStatus();
  const auto fault =
      machine_.faults.find({std::max(0, current_gpu()), std::string(name_)});
  if (fault == machine_.faults.end() || fault->second-- > 0) {
    return absl::OkStatus();
  }
  machine_.faults.erase(fault);
  ++machine_.failed_calls;
  return absl::AbortedError(absl::StrCat(name_, " failed, as the test asked"));
}

absl::Status Machine::Call::NotInCapture() {
  for (const FakeStream& stream : machine_.streams) {
    if (stream.capture && stream.capturer == std::this_thread::get_id()) {
      return Violation("is not allowed during a capture");
    }
  }
  return absl::OkStatus();
}

absl::Status Machine::Call::Violation(std::string_view problem) {
  return machine_.Report(absl::InternalError(absl::StrCat(
      name_.empty() ? "waiting for the GPU" : name_, " ", problem)));
}

absl::StatusOr<FakeStream*> Machine::Call::Open(Stream stream) {
  FakeStream* found = machine_.FindStream(stream);
  if (found == nullptr) return Violation("uses a stream that does not exist");
  if (found->actor.gpu != std::max(0, current_gpu())) {
    return Violation("uses a stream of a GPU that is not current");
  }
  if (std::count(found->launchers.begin(), found->launchers.end(),
                 std::this_thread::get_id()) != 0) {
    return Violation("overtakes a group that NCCL has not launched yet");
  }
  return found;
}

absl::Status Machine::Call::Enqueue(Stream stream, WorkFactory make_work) {
  TC_ASSIGN_OR_RETURN(FakeStream * open, Open(stream));
  machine_.Push(*open, name_, make_work);
  return absl::OkStatus();
}

absl::Status Machine::Call::EnqueueAction(
    Stream stream, std::function<absl::Status(Actor&)> action) {
  return Enqueue(
      stream, [&machine = machine_, action = std::move(action)](FakeStream&) {
        return std::make_unique<Action>(machine, action);
      });
}

void Machine::Call::BlockUntil(absl::FunctionRef<bool()> done) {
  for (machine_.RunAll(); !done(); machine_.RunAll()) Doze();
}

void Machine::Call::Doze() {
  static thread_local uint64_t seen = 0;
  machine_.changed_.wait_for(lock_, std::chrono::milliseconds(2),
                             [&] { return machine_.version_ != seen; });
  seen = machine_.version_;
}

Machine::Machine(const NcclStandInOptions& machine_options)
    : options(machine_options),
      memory(options.memory_bytes),
      random_(options.seed) {
  for (int gpu = 0; gpu < options.gpus; ++gpu) AddStream(gpu);
}

int& Machine::current_gpu() {
  static thread_local int gpu = -1;
  return gpu;
}

const absl::FunctionRef<void(std::string_view)>*& Machine::before_call() {
  static thread_local const absl::FunctionRef<void(std::string_view)>* before =
      nullptr;
  return before;
}

FakeStream& Machine::AddStream(int gpu) {
  streams.emplace_back().actor.gpu = gpu;
  streams.back().actor.stream = streams.size() - 1;
  return streams.back();
}

FakeStream* Machine::FindStream(Stream stream) {
  const int gpu = std::max(0, current_gpu());
  if (stream == nullptr) return gpu < options.gpus ? &streams[gpu] : nullptr;
  for (FakeStream& known : streams) {
    if (reinterpret_cast<Stream>(&known) == stream) {
      return known.destroyed ? nullptr : &known;
    }
  }
  return nullptr;
}

void Machine::Push(FakeStream& stream, std::string_view name,
                   const WorkFactory& make_work) {
  if (stream.capture) {
    stream.capture->emplace_back(name, make_work);
    return;
  }
  stream.steps.push_back(
      {name, ++last_tick_, known_to_host, make_work(stream)});
  Changed();
}

void Machine::Changed() {
  ++version_;
  changed_.notify_all();
}

absl::Status Machine::Report(const absl::Status& status) {
  if (status.ok()) return status;
  const absl::Status reported =
      absl::InternalError(absl::StrCat("stand-in: ", status.message()));
  violation.Update(reported);
  Changed();
  return reported;
}

bool Machine::RunOne() {
  const size_t first = streams.empty() ? 0 : Below(streams.size());
  for (size_t i = 0; i < streams.size(); ++i) {
    FakeStream& stream = streams[(first + i) % streams.size()];
    if (stream.steps.empty()) continue;
    FakeStream::Step& step = stream.steps.front();
    Actor& actor = stream.actor;
    if (actor.clock.of(actor.stream) < step.tick) {
      actor.name = step.name;
      actor.clock.Join(step.known_to_host);
      actor.clock.Advance(actor.stream, step.tick);
    }
    const Work::Progress progress = step.work->Run(actor);
    if (progress == Work::Progress::kBlocked) continue;
    if (progress == Work::Progress::kDone) stream.steps.pop_front();
    Changed();
    return true;
  }
  return false;
}

// Leaves the cycle in `path`.
bool Machine::FindCycle(FakeStream* stream, std::vector<FakeStream*>& path,
                        std::vector<bool>& visited) {
  if (const auto start = std::find(path.begin(), path.end(), stream);
      start != path.end()) {
    path.erase(path.begin(), start);
    return true;
  }
  if (stream->steps.empty() || visited[stream->actor.stream]) return false;
  visited[stream->actor.stream] = true;
  path.push_back(stream);
  for (FakeStream* blocker : stream->steps.front().work->Blockers()) {
    if (FindCycle(blocker, path, visited)) return true;
  }
  path.pop_back();
  return false;
}

void Machine::RunAll() {
  while (RunOne()) {
  }
  std::vector<FakeStream*> cycle;
  std::vector<bool> visited(streams.size());
  for (FakeStream& stream : streams) {
    if (FindCycle(&stream, cycle, visited)) break;
  }
  if (cycle.empty()) return;
  std::string text = "stand-in: deadlock";
  for (const FakeStream* stream : cycle) {
    absl::StrAppend(&text, "; on GPU ", stream->actor.gpu, ", ",
                    stream->steps.front().work->Describe());
  }
  for (FakeStream* stream : cycle) {
    if (stream->steps.front().work->Stuck(absl::DeadlineExceededError(text))) {
      Changed();
    }
  }
}

}  // namespace treecomm::internal::gpu
