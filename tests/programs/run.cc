#include "treecomm/tests/programs/run.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/simulator.h"

namespace treecomm::model {
namespace {

using internal::Annotate;

// What the ranks of one step came to, but for those that a fault reached.
struct Record {
  std::map<int, Value> results;
  int64_t bytes_received = 0;
  std::set<absl::StatusCode> codes;
};

// Ranks take turns, so they can share it.
struct Log {
  const Program& program;
  Tally& tally;
  std::vector<Record> records;
  absl::Status first_failure = {};  // That closed a communicator.
};

std::string NameOf(const Program& program, size_t index) {
  const Step& step = program.steps[index];
  std::string name = step.script ? step.script->traits().name : "Split";
  if (step.odd_script) name += " against " + step.odd_script->traits().name;
  return absl::StrCat("step ", index, ", ",
                      step.mode.prepared ? "prepared " : "",
                      step.mode.check ? "" : "unchecked ", name, " on ",
                      program.groups[step.group].size(), " ranks");
}

// The owners of a rank's tensors. While they are watched, the device counts
// their memory as in use.
using Owners = std::vector<std::weak_ptr<const void>>;

// Whether a fault can lead to this error. None makes ranks wait for each other
// or post transfers that differ, and only an impatient run can time out.
bool CanComeOfAFault(const absl::Status& status, const Program& program) {
  const auto says = [&](std::string_view words) {
    return absl::StrContains(status.message(), words);
  };
  return (absl::IsAborted(status) || absl::IsDeadlineExceeded(status)) &&
         !says("deadlock, in a cycle") &&
         !says("the transport's contract is broken") &&
         (program.impatient || !says("time ran out"));
}

// One rank's way through the program. Its errors are findings; those of
// treecomm go to Failed.
class Player {
 public:
  Player(Communicator& world, Log& log, Owners& owners)
      : log_(log),
        owners_(owners),
        world_rank_(world.rank()),
        random_(absl::StrCat(*log.program.options.seed, "/", world.rank())) {
    comms_.emplace(0, std::move(world));
  }

  absl::Status Play() {
    absl::Status found;
    for (size_t i = 0; i < log_.program.steps.size() && found.ok(); ++i) {
      const auto comm = comms_.find(log_.program.steps[i].group);
      if (comm == comms_.end()) continue;
      found = Take(i, comm->second);
      while (found.ok() && !started_.empty() && random_.OneIn(3)) {
        found = FinishOne();
      }
      if (failed_ && log_.program.gives_up) break;
    }
    while (!started_.empty()) found.Update(FinishOne());
    return found;
  }

 private:
  // What a call returned, and whether it left its communicator open.
  struct Outcome {
    absl::Status status;
    bool usable;
  };

  // A step that was submitted, and is yet to be judged.
  struct Started {
    size_t index;
    std::shared_ptr<Trial> trial;
    Pending<absl::StatusOr<Outcome>> pending;
  };

  absl::Status Take(size_t index, Communicator& comm) {
    const Step& step = log_.program.steps[index];
    const auto named = [&](const absl::Status& found) {
      return Annotate(NameOf(log_.program, index), found);
    };
    if (step.kind == Step::Kind::kSplit) return named(TakeSplit(step, comm));
    const bool runs = step.kind == Step::Kind::kRun;
    std::shared_ptr<Trial> trial;
    if (runs) {
      const auto prepared = prepared_.find(step.prepared_at);
      if (prepared == prepared_.end()) return absl::OkStatus();
      trial = prepared->second;
      // An earlier run may still read the inputs.
      while (std::ranges::count(started_, trial, &Started::trial) > 0) {
        TC_RETURN_IF_ERROR(FinishOne());
      }
      TC_RETURN_IF_ERROR(named(trial->Refill(step.script)));
    } else {
      absl::StatusOr<Trial> created = Trial::Create(
          comm, comm.rank() == step.odd_rank ? step.odd_script : step.script,
          RandomMode(step.mode, random_), random_);
      TC_RETURN_IF_ERROR(named(created.status()));
      trial = std::make_shared<Trial>(*std::move(created));
    }
    const auto call = [runs,
                       trial](Communicator& own) -> absl::StatusOr<Outcome> {
      return Outcome{runs ? trial->Run() : trial->Start(), own.status().ok()};
    };
    const bool prepares = step.mode.prepared && !runs;
    if (log_.program.overlaps && !prepares && random_.OneIn(2)) {
      if (!started_.empty()) ++log_.tally["submitted beside another"];
      started_.push_back({index, trial, Submit(comm, call)});
      return absl::OkStatus();
    }
    // A trial counts its cost from its start, so nothing else may be moving.
    for (const Started& earlier : started_) {
      if (log_.program.steps[earlier.index].group == step.group) {
        TC_RETURN_IF_ERROR(earlier.pending.Wait().status());
      }
    }
    const Outcome outcome = *call(comm);
    if (outcome.status.ok() && prepares) prepared_.emplace(index, trial);
    return named(Judge(index, *trial, outcome));
  }

  // Waits for any submitted step, or polls it, and judges it.
  absl::Status FinishOne() {
    const auto chosen = started_.begin() + random_.Below(started_.size());
    const Started started = std::move(*chosen);
    started_.erase(chosen);
    for (int polls = random_.Below(3); polls > 0; --polls) {
      ++log_.tally[started.pending.IsDone() ? "poll: done" : "poll: not done"];
    }
    TC_ASSIGN_OR_RETURN(const Outcome outcome,
                        absl::StatusOr(started.pending.Wait()));
    return Annotate("submitted " + NameOf(log_.program, started.index),
                    Judge(started.index, *started.trial, outcome));
  }

  absl::Status TakeSplit(const Step& step, Communicator& comm) {
    const Step::Choice& mine = step.choices[comm.rank()];
    absl::StatusOr<std::optional<Communicator>> child =
        step.duplicates
            ? absl::StatusOr<std::optional<Communicator>>(Duplicate(comm))
            : Split(comm, mine.color, {.key = mine.key});
    if (!child.ok()) return Failed({child.status(), comm.status().ok()});
    if (child->has_value() != (mine.group >= 0)) {
      return absl::InternalError("only a rank with a colour gets a group");
    }
    if (mine.group < 0) return absl::OkStatus();
    const std::vector<int>& members = log_.program.groups[mine.group];
    if ((*child)->size() != std::ssize(members) ||
        members[(*child)->rank()] != world_rank_) {
      return absl::InternalError("the group has the wrong ranks");
    }
    ++log_.tally[step.duplicates ? "Duplicate" : "Split"];
    comms_.emplace(mine.group, **std::move(child));
    return absl::OkStatus();
  }

  absl::Status Judge(size_t index, const Trial& trial, const Outcome& outcome) {
    for (const Tree& tree : trial.trees()) {
      for (const Leaf& leaf : tree.leaves()) {
        const auto* tensor = leaf.get_if<Tensor>();
        if (tensor != nullptr) owners_.emplace_back(tensor->owner());
      }
    }
    const Step& step = log_.program.steps[index];
    Communicator& comm = comms_.at(step.group);
    const absl::Status& status = outcome.status;
    Record& record = log_.records[index];
    const Script::Traits& traits = trial.script().traits();
    if (step.kind == Step::Kind::kMistake && (status.ok() || outcome.usable)) {
      record.codes.insert(status.code());
      ++log_.tally["mistake: " + absl::StatusCodeToString(status.code())];
      TC_RETURN_IF_ERROR(JudgeMistake(step, trial, comm, status));
      return trial.CheckUnwritten(/*but_for_out=*/status.ok());
    }
    if (!status.ok()) {
      TC_RETURN_IF_ERROR(trial.CheckUnwritten(/*but_for_out=*/true));
      return Failed(outcome);
    }
    TC_RETURN_IF_ERROR(trial.Check());
    if (step.mode.prepared && step.kind != Step::Kind::kRun) {
      return absl::OkStatus();
    }
    ++log_.tally[traits.name];
    if (step.mode.prepared) ++log_.tally["prepared"];
    if (!step.mode.check) ++log_.tally["unchecked"];
    if (traits.has_joint_promise) {
      TC_ASSIGN_OR_RETURN(record.results[comm.rank()],
                          Read(comm, trial.results()[0]));
      record.bytes_received += trial.cost().bytes_received;
    }
    return absl::OkStatus();
  }

  // `status` is OK, or has left the communicator usable.
  absl::Status JudgeMistake(const Step& step, const Trial& trial,
                            Communicator& comm, const absl::Status& status) {
    const auto expected = [&](std::string_view what) {
      return absl::InternalError(
          absl::StrCat("expected ", what, ", got ", status.ToString()));
    };
    const bool mismatch = absl::IsFailedPrecondition(status);
    if (step.must_mismatch) {
      return mismatch ? absl::OkStatus() : expected("a mismatch");
    }
    if (step.joint_script == nullptr) {
      ++log_.tally["mistake that the model cannot judge"];
      return status.ok() || mismatch || absl::IsInvalidArgument(status)
                 ? absl::OkStatus()
                 : expected("results or a refusal");
    }
    if (mismatch && step.mode.out != Out::kNone) return absl::OkStatus();
    const std::vector<Value> results =
        step.joint_script->RoleOf(comm.rank()).results;
    if (!status.ok() || trial.results().size() != results.size()) {
      return expected(absl::StrCat(results.size(), " results"));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      TC_ASSIGN_OR_RETURN(const Value value, Read(comm, trial.results()[i]));
      const std::string difference = Difference(value, results[i]);
      if (!difference.empty()) return absl::InternalError(difference);
    }
    ++log_.tally["mistake that makes a good call"];
    return absl::OkStatus();
  }

  absl::Status Failed(const Outcome& outcome) {
    const absl::Status& status = outcome.status;
    if (outcome.usable || !CanComeOfAFault(status, log_.program)) {
      return absl::InternalError("no fault explains " + status.ToString());
    }
    failed_ = true;
    log_.first_failure.Update(status);
    ++log_.tally["failure: " + absl::StatusCodeToString(status.code())];
    return absl::OkStatus();
  }

  Log& log_;
  Owners& owners_;
  int world_rank_;
  Random random_;
  std::map<int, Communicator> comms_;                  // By group.
  std::map<size_t, std::shared_ptr<Trial>> prepared_;  // By step.
  std::vector<Started> started_;
  bool failed_ = false;
};

absl::Status JudgeTogether(const Step& step, size_t ranks, Record& record) {
  if (record.codes.size() > 1) {
    return absl::InternalError("the ranks ended with different codes");
  }
  if (record.results.size() < ranks) return absl::OkStatus();
  if (record.bytes_received > step.script->traits().most_bytes) {
    return absl::InternalError(
        absl::StrCat("the ranks received ", record.bytes_received,
                     " bytes, not at most ", step.script->traits().most_bytes));
  }
  std::vector<Value> results;
  for (auto& [rank, result] : record.results) {
    results.push_back(std::move(result));
  }
  const std::string difference = step.script->JointDifference(results);
  return difference.empty() ? absl::OkStatus()
                            : absl::InternalError(difference);
}

}  // namespace

absl::Status Run(const Program& program, Tally& tally) {
  Log log = {program, tally, std::vector<Record>(program.steps.size())};
  SimReport report;
  SimOptions options = program.options;
  options.report = &report;
  absl::Status finding;
  TC_RETURN_IF_ERROR(Simulate(
      static_cast<int>(program.groups[0].size()),
      [&](Communicator& world) {
        const std::string rank = absl::StrCat("world rank ", world.rank());
        Owners owners;
        absl::Status found = Player(world, log, owners).Play();
        if (!std::all_of(owners.begin(), owners.end(),
                         [](const auto& owner) { return owner.expired(); })) {
          found.Update(
              absl::InternalError("the memory of a tensor outlived the run"));
        }
        if (!found.ok()) finding.Update(Annotate(rank, found));
        return absl::OkStatus();
      },
      options));

  bool harmed = false;
  for (const Fault& fault : report.faults) {
    constexpr const char* kNames[] = {"delay", "kill", "failed call",
                                      "failed allocation"};
    ++tally[absl::StrCat("fault: ", kNames[static_cast<int>(fault.kind)])];
    harmed |= fault.kind != Fault::Kind::kDelay || program.impatient;
  }
  TC_RETURN_IF_ERROR(finding);
  if (!harmed && !log.first_failure.ok()) {
    return Annotate("no fault explains it", log.first_failure);
  }
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    const absl::Status found =
        JudgeTogether(step, program.groups[step.group].size(), log.records[i]);
    if (!found.ok()) return Annotate(NameOf(program, i), found);
  }
  for (size_t rank = 0; rank < report.bytes_in_use.size(); ++rank) {
    if (report.bytes_in_use[rank] == 0) continue;
    return absl::InternalError(absl::StrCat("world rank ", rank, " leaked ",
                                            report.bytes_in_use[rank],
                                            " bytes of its device"));
  }
  return absl::OkStatus();
}

}  // namespace treecomm::model
