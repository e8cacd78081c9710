#include "treecomm/tests/programs/log.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/status_macros.h"

namespace treecomm::model {
namespace {

using internal::Annotate;

absl::Status JudgeTogether(const Step& step, size_t ranks,
                           const Record& record) {
  if (step.needs_all && !record.codes.empty() && record.entered < ranks) {
    return absl::InternalError("a rank got through, though another never came");
  }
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
  for (const auto& [rank, result] : record.results) results.push_back(result);
  const std::string difference = step.script->JointDifference(results);
  return difference.empty() ? absl::OkStatus()
                            : absl::InternalError(difference);
}

}  // namespace

void Log::NoteFinding(int world_rank, const absl::Status& found) {
  if (found.ok()) return;
  finding.Update(Annotate(absl::StrCat("world rank ", world_rank), found));
}

absl::Status Verdict(const Program& program, const Log& log, bool harmed) {
  TC_RETURN_IF_ERROR(log.finding);
  if (!harmed && !log.first_failure.ok()) {
    return Annotate("no fault explains it", log.first_failure);
  }
  for (const auto& [index, record] : log.records) {
    const Step& step = program.steps[index];
    const absl::Status found =
        JudgeTogether(step, program.groups[step.group].size(), record);
    if (!found.ok()) return Annotate(NameOf(program, index), found);
  }
  return absl::OkStatus();
}

}  // namespace treecomm::model
