// Carries a rank's Log from its process to the parent, piece by piece, so that
// a kill loses nothing that was saved before it.

#ifndef TREECOMM_TESTS_PROGRAMS_JOURNAL_H_
#define TREECOMM_TESTS_PROGRAMS_JOURNAL_H_

#include <atomic>

#include "treecomm/tests/programs/log.h"

namespace treecomm::model {

// Made before the fork. Without memory for it, the process aborts.
class Journal {
 public:
  Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // In the child: appends all that `log` has, and empties that.
  void Take(Log& log);
  // In the parent: adds all that was taken to `log`.
  void AddTo(Log& log) const;

  // The calls of treecomm that the child's threads are in.
  std::atomic<int>& open_calls();

 private:
  struct Shared;
  Shared* shared_;
};

}  // namespace treecomm::model

#endif  // TREECOMM_TESTS_PROGRAMS_JOURNAL_H_
