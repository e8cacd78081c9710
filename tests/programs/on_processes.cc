#include "treecomm/tests/programs/on_processes.h"

// Only Linux builds this, but .ci/platforms parses every source as for macOS.
#ifdef __linux__

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "treecomm/backends/shm/shm_backend.h"
#include "treecomm/backends/shm/tests/job.h"
#include "treecomm/core/base/rank_list.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/tests/programs/journal.h"
#include "treecomm/tests/programs/player.h"

namespace treecomm::model {
namespace {

const Signal* SignalOf(const Program& program, int rank) {
  const auto found = program.signals.find(rank);
  return found == program.signals.end() ? nullptr : &found->second;
}

// The kernel's timer sends it, so it lands at any instruction.
void SendToSelf(const Signal& signal) {
  const int number = signal.kind == Signal::Kind::kKill ? SIGKILL : SIGSTOP;
  if (signal.delay == absl::ZeroDuration()) {
    raise(number);
    return;
  }
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = number;
  const itimerspec when = {.it_value = absl::ToTimespec(signal.delay)};
  timer_t timer = {};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
      timer_settime(timer, 0, &when, nullptr) != 0) {
    _exit(errno);
  }
}

class ProcessStage final : public Stage {
 public:
  ProcessStage(const Program& program, int rank, Journal& journal)
      : impatient_(program.impatient),
        signal_(SignalOf(program, rank)),
        journal_(journal) {}

  // An error quotes its first cause: a death, a deadline, or a rank that left
  // after one of those.
  bool CanComeOfAFault(const absl::Status& error) const override {
    const auto says = [&](std::string_view words) {
      return absl::StrContains(error.message(), words);
    };
    if (impatient_ && says(": waited ")) {
      return absl::IsAborted(error) || absl::IsDeadlineExceeded(error);
    }
    return absl::IsAborted(error) &&
           (says(" has ended") || says("the communicator was destroyed"));
  }

  void Call(size_t index, absl::FunctionRef<void()> call) override {
    ++journal_.open_calls();
    if (signal_ != nullptr && signal_->step == index) SendToSelf(*signal_);
    call();
    --journal_.open_calls();
  }

  void Save(Log& log) override { journal_.Take(log); }

 private:
  bool impatient_;
  const Signal* signal_;
  Journal& journal_;
};

// All that a child does.
void BeRank(const Program& program, std::string_view job, int rank,
            Journal& journal) {
  Tally tally;
  Log log = {tally};
  // Even impatient ranks wait for each other to start.
  CommunicatorOptions options = program.options.communicator;
  options.timeout = CommunicatorOptions().timeout;
  absl::StatusOr<Communicator> world = CreateShmCommunicator(
      job, rank, static_cast<int>(program.groups[0].size()), options);
  if (world.ok()) {
    world->set_timeout(program.options.communicator.timeout);
    ProcessStage stage(program, rank, journal);
    PlayRank(program, *world, stage, log);
  } else {
    log.NoteFinding(rank, world.status());
  }
  journal.Take(log);
}

// Starts the ranks, continues those that stop, and leaves none behind.
class Parent {
 public:
  Parent(const Program& program, Tally& tally)
      : program_(program), log_{tally}, children_(program.groups[0].size()) {
    // Blocked, it stays pending until AwaitNews asks for it.
    sigemptyset(&news_);
    sigaddset(&news_, SIGCHLD);
    sigprocmask(SIG_BLOCK, &news_, &old_mask_);
  }

  ~Parent() {
    for (const int rank : Living()) {
      kill(children_[rank].pid, SIGKILL);
      waitpid(children_[rank].pid, nullptr, 0);
    }
    sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
  }

  absl::Status Run(absl::Duration limit) {
    TC_RETURN_IF_ERROR(Start());
    const Deadline end = Deadline::After(limit);
    for (bool late = false; !late && !Living().empty();) {
      AwaitNews(ContinueThoseDue(end.when()));
      late = end.Passed();
      for (const int rank : Living()) LookAt(rank);
    }
    for (const Child& child : children_) child.journal.AddTo(log_);
    // A finding ends its rank early, and so may be the cause of a hang.
    if (log_.finding.ok() && !Living().empty()) {
      return absl::InternalError(
          absl::StrCat("a hang: ", internal::RankList(Living()),
                       " had not ended after ", absl::FormatDuration(limit)));
    }
    return Verdict(program_, log_, any_killed_ || program_.impatient);
  }

 private:
  using Clock = Deadline::Clock;

  struct Child {
    pid_t pid = 0;  // While it lives.
    Journal journal;
    // While it is stopped, the earliest time at which it goes on.
    std::optional<Clock::time_point> due;
    bool awaits_others = false;  // While it is in a long stop.
  };

  absl::Status Start() {
    const std::string job = internal::shm::NewJob();
    const pid_t parent = getpid();
    for (int rank = 0; rank < std::ssize(children_); ++rank) {
      const pid_t pid = fork();
      if (pid < 0) return absl::ErrnoToStatus(errno, "cannot fork");
      if (pid == 0) {
        // A stopped rank must not outlive a test that is interrupted.
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == parent) {
          BeRank(program_, job, rank, children_[rank].journal);
        }
        _exit(0);
      }
      children_[rank].pid = pid;
    }
    return absl::OkStatus();
  }

  std::vector<int> Living() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(children_); ++rank) {
      if (children_[rank].pid != 0) ranks.push_back(rank);
    }
    return ranks;
  }

  void AwaitNews(Clock::time_point until) {
    const timespec wait = absl::ToTimespec(
        absl::FromChrono(std::max(until - Clock::now(), Clock::duration())));
    sigtimedwait(&news_, nullptr, &wait);
  }

  // Returns when the next is due, or `latest`.
  Clock::time_point ContinueThoseDue(Clock::time_point latest) {
    const std::vector<int> living = Living();
    const bool others_ended = std::ranges::all_of(
        living, [&](int rank) { return children_[rank].awaits_others; });
    for (const int rank : living) {
      Child& child = children_[rank];
      if (!child.due || (child.awaits_others && !others_ended)) continue;
      if (*child.due > Clock::now()) {
        latest = std::min(latest, *child.due);
        continue;
      }
      kill(child.pid, SIGCONT);
      child.due.reset();
      child.awaits_others = false;
    }
    return latest;
  }

  // Notes whether the rank has stopped or ended.
  void LookAt(int rank) {
    Child& child = children_[rank];
    int status = 0;
    if (waitpid(child.pid, &status, WNOHANG | WUNTRACED) <= 0) return;
    const Signal* const signal = SignalOf(program_, rank);
    if (WIFSTOPPED(status)) {
      if (signal != nullptr) NoteStop(child, *signal);
      return;
    }
    child.pid = 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL &&
        signal != nullptr && signal->kind == Signal::Kind::kKill) {
      any_killed_ = true;
      return Count("kills", child);
    }
    log_.NoteFinding(
        rank, absl::InternalError(
                  WIFEXITED(status)
                      ? absl::StrCat("exited with ", WEXITSTATUS(status))
                      : absl::StrCat("died of signal ", WTERMSIG(status))));
  }

  void NoteStop(Child& child, const Signal& signal) {
    child.awaits_others = signal.kind == Signal::Kind::kLongStop;
    child.due = Deadline::After(child.awaits_others
                                    ? program_.options.communicator.timeout
                                    : signal.pause)
                    .when();
    Count(child.awaits_others  ? "stops past the deadline"
          : program_.impatient ? "stops until about the deadline"
                               : "stops that end in time",
          child);
  }

  void Count(const std::string& what, Child& child) {
    ++log_.tally[what];
    if (child.journal.open_calls() > 0) ++log_.tally[what + ", in a call"];
  }

  const Program& program_;
  Log log_;
  std::vector<Child> children_;  // By rank.
  bool any_killed_ = false;
  sigset_t news_;
  sigset_t old_mask_;
};

}  // namespace

absl::Status RunOnProcesses(const Program& program, Tally& tally,
                            absl::Duration limit) {
  return Parent(program, tally).Run(limit);
}

}  // namespace treecomm::model

#endif  // __linux__
