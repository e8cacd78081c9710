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
    const Program& program = log_.program;
    for (size_t i = 0; i < program.steps.size(); ++i) {
      const auto comm = comms_.find(program.steps[i].group);
      if (comm == comms_.end()) continue;
      if (const absl::Status found = Take(i, comm->second); !found.ok()) {
        return Annotate(NameOf(program, i), found);
      }
      if (failed_ && program.gives_up) break;
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Take(size_t index, Communicator& comm) {
    const Step& step = log_.program.steps[index];
    if (step.kind == Step::Kind::kSplit) return TakeSplit(step, comm);
    if (step.kind == Step::Kind::kRun) {
      const auto prepared = prepared_.find(step.prepared_at);
      if (prepared == prepared_.end()) return absl::OkStatus();
      Trial& trial = prepared->second;
      TC_RETURN_IF_ERROR(trial.Refill(step.script));
      return Judge(index, trial, comm, trial.Run());
    }
    TC_ASSIGN_OR_RETURN(
        Trial trial,
        Trial::Create(
            comm, comm.rank() == step.odd_rank ? step.odd_script : step.script,
            RandomMode(step.mode, random_), random_));
    const absl::Status status = trial.Start();
    TC_RETURN_IF_ERROR(Judge(index, trial, comm, status));
    if (status.ok() && step.mode.prepared) {
      prepared_.emplace(index, std::move(trial));
    }
    return absl::OkStatus();
  }

  absl::Status TakeSplit(const Step& step, Communicator& comm) {
    const Step::Choice& mine = step.choices[comm.rank()];
    absl::StatusOr<std::optional<Communicator>> child =
        Split(comm, mine.color, {.key = mine.key});
    if (!child.ok()) return Failed(comm, child.status());
    if (child->has_value() != (mine.group >= 0)) {
      return absl::InternalError("only a rank with a colour gets a group");
    }
    if (mine.group < 0) return absl::OkStatus();
    const std::vector<int>& members = log_.program.groups[mine.group];
    if ((*child)->size() != std::ssize(members) ||
        members[(*child)->rank()] != world_rank_) {
      return absl::InternalError("the group has the wrong ranks");
    }
    ++log_.tally["Split"];
    comms_.emplace(mine.group, **std::move(child));
    return absl::OkStatus();
  }

  absl::Status Judge(size_t index, const Trial& trial, Communicator& comm,
                     const absl::Status& status) {
    for (const Tree& tree : trial.trees()) {
      for (const Leaf& leaf : tree.leaves()) {
        const auto* tensor = leaf.get_if<Tensor>();
        if (tensor != nullptr) owners_.emplace_back(tensor->owner());
      }
    }
    const Step& step = log_.program.steps[index];
    Record& record = log_.records[index];
    const Script::Traits& traits = trial.script().traits();
    if (step.kind == Step::Kind::kMistake &&
        (status.ok() || comm.status().ok())) {
      record.codes.insert(status.code());
      ++log_.tally["mistake: " + absl::StatusCodeToString(status.code())];
      TC_RETURN_IF_ERROR(JudgeMistake(step, trial, comm, status));
      return trial.CheckUnwritten(/*but_for_out=*/status.ok());
    }
    if (!status.ok()) {
      TC_RETURN_IF_ERROR(trial.CheckUnwritten(/*but_for_out=*/true));
      return Failed(comm, status);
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

  absl::Status Failed(const Communicator& comm, const absl::Status& status) {
    if (comm.status().ok() || !CanComeOfAFault(status, log_.program)) {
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
  std::map<int, Communicator> comms_;  // By group.
  std::map<size_t, Trial> prepared_;   // By step.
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
