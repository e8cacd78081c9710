#include "treecomm/tests/programs/on_simulator.h"

#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/sim/simulator.h"
#include "treecomm/tests/programs/player.h"

namespace treecomm::model {
namespace {

class SimulatedStage final : public Stage {
 public:
  explicit SimulatedStage(bool impatient) : impatient_(impatient) {}

  // No fault makes ranks wait for each other or post transfers that differ, and
  // only an impatient run can time out.
  bool CanComeOfAFault(const absl::Status& error) const override {
    const auto says = [&](std::string_view words) {
      return absl::StrContains(error.message(), words);
    };
    return (absl::IsAborted(error) || absl::IsDeadlineExceeded(error)) &&
           !says("deadlock, in a cycle") &&
           !says("the transport's contract is broken") &&
           (impatient_ || !says("time ran out"));
  }

 private:
  bool impatient_;
};

}  // namespace

absl::Status RunOnSimulator(const Program& program, Tally& tally) {
  // Ranks take turns, so they can share these.
  Log log = {tally};
  SimulatedStage stage(program.impatient);
  SimReport report;
  SimOptions options = program.options;
  options.report = &report;
  TC_RETURN_IF_ERROR(Simulate(
      static_cast<int>(program.groups[0].size()),
      [&](Communicator& world) {
        PlayRank(program, world, stage, log);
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
  TC_RETURN_IF_ERROR(Verdict(program, log, harmed));
  for (size_t rank = 0; rank < report.bytes_in_use.size(); ++rank) {
    if (report.bytes_in_use[rank] == 0) continue;
    return absl::InternalError(absl::StrCat("world rank ", rank, " leaked ",
                                            report.bytes_in_use[rank],
                                            " bytes of its device"));
  }
  return absl::OkStatus();
}

}  // namespace treecomm::model
