#include "treecomm/sim/system.h"

#include <dirent.h>

#include <algorithm>

#include "absl/strings/numbers.h"

namespace treecomm::internal {

std::vector<int64_t> ListThreads() {
  std::vector<int64_t> ids;
  DIR* const tasks = opendir("/proc/self/task");
  if (tasks == nullptr) return ids;
  while (const dirent* task = readdir(tasks)) {
    if (int64_t id; absl::SimpleAtoi(task->d_name, &id)) ids.push_back(id);
  }
  closedir(tasks);
  std::sort(ids.begin(), ids.end());
  return ids;
}

}  // namespace treecomm::internal
