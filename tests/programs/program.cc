#include "treecomm/tests/programs/program.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/tests/model/generate_move.h"

namespace treecomm::model {
namespace {

class BarrierScript final : public Script {
 public:
  BarrierScript() : Script({.name = "Barrier"}) {}

  Role RoleOf(int) const override { return {.chooses_memory = false}; }

  absl::StatusOr<std::vector<Tree>> Invoke(
      Communicator& comm, const std::vector<Tree>&, Random&,
      const InvokeOptions&) const override {
    TC_RETURN_IF_ERROR(Barrier(comm));
    return std::vector<Tree>();
  }
};

// One rank sends to another, and the rest go on.
class PairScript final : public Script {
 public:
  PairScript(Value value, int src, int dst)
      : Script({.name = "Send and Recv"}),
        value_(std::move(value)),
        src_(src),
        dst_(dst) {}

  Role RoleOf(int rank) const override {
    Role role = {.chooses_memory = rank == dst_};
    if (rank == src_) role.inputs = {value_};
    if (rank == dst_) role.results = {value_};
    return role;
  }

  absl::StatusOr<std::vector<Tree>> Invoke(
      Communicator& comm, const std::vector<Tree>& trees, Random&,
      const InvokeOptions& options) const override {
    if (comm.rank() == src_) TC_RETURN_IF_ERROR(Send(comm, trees[0], dst_));
    if (comm.rank() != dst_) return std::vector<Tree>();
    const Tree* out = options.out == nullptr ? nullptr : options.out->data();
    TC_ASSIGN_OR_RETURN(Tree tree, Recv(comm, src_, {.out = out}));
    return std::vector<Tree>{std::move(tree)};
  }

 private:
  Value value_;
  int src_;
  int dst_;
};

// The keys, kinds, dtypes and shapes of a tree.
Value Outline(Value value) {
  ForEachNode(value, [](const Path&, Value& node) {
    node.tag.clear();
    std::fill(node.array.bytes.begin(), node.array.bytes.end(), '\0');
  });
  return Sorted(value);
}

bool HaveSameOptions(const Call& a, const Call& b) {
  return a.op == b.op && a.root == b.root && a.dim == b.dim &&
         a.reduce_op == b.reduce_op && a.missing == b.missing &&
         a.summation == b.summation;
}

bool IsCollective(int operation) {
  return operation != static_cast<int>(Op::kSendRecv);
}

class Author {
 public:
  Author(uint64_t seed, bool for_processes)
      : random_(seed), for_processes_(for_processes) {
    program_.options.seed = seed;
  }

  Program Write() && {
    DrawOptions();
    // Past 16 ranks, the roots of an all-gather take turns.
    std::vector<int> everyone(
        random_.OneIn(200)
            ? 18
            : random_.Pick({1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 8}));
    if (for_processes_ && everyone.size() == 1) everyone.resize(2);
    std::iota(everyone.begin(), everyone.end(), 0);
    program_.groups.push_back(std::move(everyone));
    for (int64_t more = random_.Between(2, 8); more > 0; --more) AddStep();
    if (for_processes_) DrawSignals();
    return std::move(program_);
  }

 private:
  void DrawOptions() {
    SimOptions& options = program_.options;
    options.audit = random_.OneIn(2);
    options.traits.direct_bytes = random_.Pick({64, 4096, 1 << 30});
    options.traits.has_all_gather = random_.OneIn(2);
    if (random_.OneIn(3)) options.traits.summable_dtypes = 0;
    if (random_.OneIn(2)) {
      options.communicator.staging_bytes = random_.Between(4096, 6000);
    }
    if (!for_processes_) {
      options.fault_rate = random_.Pick({0.0, 0.0, 0.02, 0.06});
    }
    program_.impatient =
        (for_processes_ || options.fault_rate > 0) && random_.OneIn(3);
    if (program_.impatient) {
      options.communicator.timeout = absl::Milliseconds(100);
    }
    program_.gives_up = random_.OneIn(2);
    program_.overlaps = random_.OneIn(2);
    options.traits.ranks_per_node = random_.Pick({1, 1, 2, 3});
  }

  void DrawSignals() {
    const absl::Duration timeout = program_.options.communicator.timeout;
    for (int more = random_.Pick({0, 1, 1, 1, 1, 1, 2, 2}); more > 0; --more) {
      Signal signal;
      signal.step = random_.Below(program_.steps.size());
      signal.delay = DrawMicroseconds(10);
      if (program_.impatient && !random_.OneIn(3)) {
        signal.kind = Signal::Kind::kLongStop;
      } else if (random_.OneIn(2)) {
        signal.kind = Signal::Kind::kStop;
        // An impatient rank may wake just as the others give up on it.
        signal.pause = program_.impatient
                           ? timeout * (0.95 + 0.1 * random_.Fraction())
                           : DrawMicroseconds(16);
      }
      const std::vector<int>& members =
          program_.groups[program_.steps[signal.step].group];
      program_.signals[members[random_.Below(members.size())]] = signal;
    }
  }

  // From 1 to 2^bits, as often in each power of two.
  absl::Duration DrawMicroseconds(int bits) {
    const int64_t least = int64_t{1} << random_.Below(bits);
    return absl::Microseconds(random_.Between(least, 2 * least));
  }

  // Mostly small; at times past the least staging, or the 64 KiB at which
  // reductions change their ways.
  TreeOptions DrawSize() {
    // A ring moves chunks of up to 128 KiB, and holds up to 2 MiB.
    if (for_processes_ && random_.OneIn(32)) {
      return {random_.OneIn(8) ? random_.Between(2'200'000, 3'000'000)
                               : random_.Between(150'000, 400'000)};
    }
    const int choice = random_.Below(64);
    if (choice == 0) return {random_.Between(60'000, 80'000)};
    return {choice < 10 ? random_.Between(1000, 10'000) : 0};
  }

  int SizeOf(int group) const {
    return static_cast<int>(program_.groups[group].size());
  }

  void AddStep() {
    const int group = random_.Below(program_.groups.size());
    const int choice = random_.Below(16);
    if (choice < 2) return AddSplit(group);
    if (choice < 5 && !calls_.empty()) return Repeat();
    if (choice == 5) {
      return program_.steps.push_back(
          {.group = group,
           .script = std::make_shared<BarrierScript>(),
           .needs_all = true});
    }
    if (choice == 6 && SizeOf(group) > 1) return AddPair(group);
    if (choice == 7 && SizeOf(group) > 1) return AddMistake(group);
    AddCall(group);
  }

  void AddSplit(int group) {
    const std::vector<int> members = program_.groups[group];
    Step step = {.kind = Step::Kind::kSplit,
                 .group = group,
                 .needs_all = true,
                 .duplicates = random_.OneIn(3)};
    std::map<int64_t, std::vector<std::pair<int64_t, int>>> by_color;
    for (int r = 0; r < SizeOf(group); ++r) {
      Step::Choice& choice = step.choices.emplace_back();
      if (step.duplicates) {
        choice.color = 0;
      } else {
        choice.key = random_.Between(-1, 1);
        if (random_.OneIn(8)) continue;
        choice.color = random_.Pick<int64_t>({0, 0, int64_t{1} << 40});
      }
      by_color[*choice.color].emplace_back(choice.key, r);
    }
    for (auto& [color, ranks] : by_color) {
      std::sort(ranks.begin(), ranks.end());
      std::vector<int> child;
      for (const auto& [key, r] : ranks) {
        step.choices[r].group = static_cast<int>(program_.groups.size());
        child.push_back(members[r]);
      }
      program_.groups.push_back(std::move(child));
    }
    program_.steps.push_back(std::move(step));
  }

  Mode DrawMode() {
    return {.out = random_.Pick({Out::kNone, Out::kSeparate})};
  }

  void AddCall(int group) {
    const int operation = random_.Below(kNumOperations);
    const Script::Traits traits = TraitsOf(operation);
    Mode mode = DrawMode();
    mode.prepared = traits.can_prepare && random_.OneIn(4);
    mode.check = mode.prepared || !traits.can_skip_check || !random_.OneIn(4);
    TreeOptions options = DrawSize();
    options.uncheckable = !mode.check;
    const int index = static_cast<int>(program_.steps.size());
    calls_.push_back(index);
    program_.steps.push_back(
        {.group = group,
         .script = RandomScript(operation, SizeOf(group), random_, options),
         .mode = mode,
         .needs_all = mode.check && IsCollective(operation)});
    if (mode.prepared && random_.OneIn(2)) Repeat(index);
  }

  // Meets the caches, or runs what was prepared.
  void Repeat() { Repeat(calls_[random_.Below(calls_.size())]); }
  void Repeat(int index) {
    Step step = program_.steps[index];
    step.script = step.script->Refilled(random_);
    if (step.mode.prepared) {
      step.kind = Step::Kind::kRun;
      step.needs_all = false;
      step.prepared_at = index;
    }
    program_.steps.push_back(std::move(step));
  }

  void AddPair(int group) {
    const std::vector<int> ranks = random_.Permutation(SizeOf(group));
    const TreeOptions options = DrawSize();
    auto script = std::make_shared<PairScript>(RandomTree(random_, options),
                                               ranks[0], ranks[1]);
    program_.steps.push_back(
        {.group = group, .script = std::move(script), .mode = DrawMode()});
  }

  int DrawCollective() {
    while (true) {
      const int operation = random_.Below(kNumOperations);
      if (IsCollective(operation)) return operation;
    }
  }

  Step DrawMistake(int usual, int odd, int ranks) {
    constexpr int kNumCalls = std::size(kAllOps);
    const int odd_rank = random_.Below(ranks);
    if (usual < kNumCalls && odd < kNumCalls) {
      const Call call = RandomCall(kAllOps[usual], ranks, random_);
      return MistakeOf(call, RandomCall(kAllOps[odd], ranks, random_),
                       odd_rank);
    }
    Step step = {.kind = Step::Kind::kMistake, .odd_rank = odd_rank};
    if (usual != odd || usual == kTransfer) {
      step.script = RandomScript(usual, ranks, random_);
      step.odd_script = RandomScript(odd, ranks, random_);
      step.must_mismatch = usual != odd;
      return step;
    }
    const auto op = static_cast<MoveOp>(usual - kNumCalls);
    Move move = RandomMove(op, ranks, random_);
    Move odd_move = RandomMove(op, ranks, random_);
    step.must_mismatch =
        move.root != odd_move.root || (HasLayouts(op) && !StartsAtRoot(op) &&
                                       move.declared != odd_move.declared);
    step.script = ScriptOf(std::move(move));
    step.odd_script = ScriptOf(std::move(odd_move));
    return step;
  }

  void AddMistake(int group) {
    const int usual = DrawCollective();
    // The model of Scatter checks the split, and would be the one to fail.
    const bool same = random_.OneIn(2) && TraitsOf(usual).name != "Scatter";
    int odd = usual;
    while (!same && odd == usual) odd = DrawCollective();
    Step step = DrawMistake(usual, odd, SizeOf(group));
    step.group = group;
    step.mode = DrawMode();
    step.needs_all = true;
    program_.steps.push_back(step);
    // The failed call must have left nothing in the caches.
    if (random_.OneIn(2)) {
      program_.steps.push_back(
          {.group = group, .script = step.script, .needs_all = true});
    }
  }

  Random random_;
  bool for_processes_;
  Program program_;
  std::vector<int> calls_;  // Steps that can be repeated.
};

}  // namespace

Step MistakeOf(const Call& usual, const Call& odd, int odd_rank) {
  Step step = {.kind = Step::Kind::kMistake,
               .script = ScriptOf(usual),
               .odd_rank = odd_rank,
               .odd_script = ScriptOf(odd)};
  if (!HaveSameOptions(usual, odd)) {
    step.must_mismatch = true;
  } else if (IsReduction(usual.op)) {
    step.must_mismatch = usual.missing == Missing::kError &&
                         !Difference(Outline(odd.inputs[odd_rank][0]),
                                     Outline(usual.inputs[0][0]))
                              .empty();
  } else if (usual.op != Op::kConcat) {  // The rest take any trees.
    Call joint = usual;
    joint.inputs[odd_rank] = odd.inputs[odd_rank];
    step.joint_script = ScriptOf(std::move(joint));
  }
  return step;
}

Program RandomProgram(uint64_t seed) {
  return Author(seed, /*for_processes=*/false).Write();
}

Program RandomProgramForProcesses(uint64_t seed) {
  return Author(seed, /*for_processes=*/true).Write();
}

std::string NameOf(const Program& program, size_t index) {
  const Step& step = program.steps[index];
  std::string name = step.script ? step.script->traits().name : "Split";
  if (step.odd_script) name += " against " + step.odd_script->traits().name;
  return absl::StrCat("step ", index, ", ",
                      step.mode.prepared ? "prepared " : "",
                      step.mode.check ? "" : "unchecked ", name, " on ",
                      program.groups[step.group].size(), " ranks");
}

}  // namespace treecomm::model
