#include "treecomm/tests/programs/player.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::model {
namespace {

using internal::Annotate;

// The owners of a rank's tensors. While they are watched, the device counts
// their memory as in use.
using Owners = std::vector<std::weak_ptr<const void>>;

bool IsTransfer(const Step& step) {
  return step.script != nullptr && step.odd_script == nullptr &&
         step.script->traits().name == TraitsOf(kTransfer).name;
}

// One rank's way through the program. Its errors are findings; those of
// treecomm go to Failed.
class Player {
 public:
  Player(const Program& program, Communicator& world, Stage& stage, Log& log,
         Owners& owners)
      : program_(program),
        stage_(stage),
        log_(log),
        owners_(owners),
        world_rank_(world.rank()),
        random_(absl::StrCat(*program.options.seed, "/", world.rank())) {
    comms_.emplace(0, std::move(world));
  }

  void Play() {
    bool right = true;
    for (size_t i = 0; i < program_.steps.size() && right; ++i) {
      const auto comm = comms_.find(program_.steps[i].group);
      if (comm == comms_.end()) continue;
      right = Note(Take(i, comm->second));
      while (right && !started_.empty() && random_.OneIn(3)) {
        right = Note(FinishOne());
      }
      if (failed_ && program_.gives_up) break;
    }
    while (!started_.empty()) Note(FinishOne());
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

  // Returns whether all is well.
  bool Note(const absl::Status& found) {
    log_.NoteFinding(world_rank_, found);
    stage_.Save(log_);
    return found.ok();
  }

  // Comes before the rank's call, so that the log has it even after a kill.
  void Enter(size_t index, bool asynchronous) {
    const Step& step = program_.steps[index];
    ++log_.records[index].entered;
    ++log_.tally["calls"];
    if (asynchronous) ++log_.tally["calls: asynchronous"];
    if (IsTransfer(step)) {
      ++log_.tally["calls: transfers"];
      if (asynchronous) ++log_.tally["calls: asynchronous transfers"];
    }
    stage_.Save(log_);
  }

  absl::Status Take(size_t index, Communicator& comm) {
    const Step& step = program_.steps[index];
    const auto named = [&](const absl::Status& found) {
      return Annotate(NameOf(program_, index), found);
    };
    if (step.kind == Step::Kind::kSplit) return named(TakeSplit(index, comm));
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
    const auto call = [&stage = stage_, index, runs,
                       trial](Communicator& own) -> absl::StatusOr<Outcome> {
      absl::Status status;
      stage.Call(index, [&] { status = runs ? trial->Run() : trial->Start(); });
      return Outcome{status, own.status().ok()};
    };
    const bool prepares = step.mode.prepared && !runs;
    if (program_.overlaps && !prepares && random_.OneIn(2)) {
      if (!started_.empty()) ++log_.tally["submitted beside another"];
      Enter(index, /*asynchronous=*/true);
      started_.push_back({index, trial, Submit(comm, call)});
      return absl::OkStatus();
    }
    // A trial counts its cost from its start, so nothing else may be moving.
    for (const Started& earlier : started_) {
      if (program_.steps[earlier.index].group == step.group) {
        TC_RETURN_IF_ERROR(earlier.pending.Wait().status());
      }
    }
    Enter(index, trial->mode().submitted);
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
    return Annotate("submitted " + NameOf(program_, started.index),
                    Judge(started.index, *started.trial, outcome));
  }

  absl::Status TakeSplit(size_t index, Communicator& comm) {
    const Step& step = program_.steps[index];
    const Step::Choice& mine = step.choices[comm.rank()];
    absl::StatusOr<std::optional<Communicator>> child;
    Enter(index, /*asynchronous=*/false);
    stage_.Call(index, [&] {
      child = step.duplicates
                  ? absl::StatusOr<std::optional<Communicator>>(Duplicate(comm))
                  : Split(comm, mine.color, {.key = mine.key});
    });
    if (!child.ok()) return Failed({child.status(), comm.status().ok()});
    log_.records[index].codes.insert(absl::StatusCode::kOk);
    if (child->has_value() != (mine.group >= 0)) {
      return absl::InternalError("only a rank with a colour gets a group");
    }
    if (mine.group < 0) return absl::OkStatus();
    const std::vector<int>& members = program_.groups[mine.group];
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
    const Step& step = program_.steps[index];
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
      if (IsTransfer(step)) ++log_.tally["transfer that a fault ended"];
      return Failed(outcome);
    }
    record.codes.insert(absl::StatusCode::kOk);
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
    if (outcome.usable || !stage_.CanComeOfAFault(status)) {
      return absl::InternalError("no fault explains " + status.ToString());
    }
    failed_ = true;
    log_.first_failure.Update(status);
    ++log_.tally["failure: " + absl::StatusCodeToString(status.code())];
    return absl::OkStatus();
  }

  const Program& program_;
  Stage& stage_;
  Log& log_;
  Owners& owners_;
  int world_rank_;
  Random random_;
  std::map<int, Communicator> comms_;                  // By group.
  std::map<size_t, std::shared_ptr<Trial>> prepared_;  // By step.
  std::vector<Started> started_;
  bool failed_ = false;
};

}  // namespace

void PlayRank(const Program& program, Communicator& world, Stage& stage,
              Log& log) {
  const int rank = world.rank();
  Owners owners;
  Player(program, world, stage, log, owners).Play();
  if (!std::all_of(owners.begin(), owners.end(),
                   [](const auto& owner) { return owner.expired(); })) {
    log.NoteFinding(
        rank, absl::InternalError("the memory of a tensor outlived the run"));
  }
}

}  // namespace treecomm::model
