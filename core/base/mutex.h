// Abseil's annotated mutex, with a scoped lock that is written the same way for
// every supported Abseil.
//
//   absl::Mutex mutex_;
//   int count_ ABSL_GUARDED_BY(mutex_) = 0;
//   ...
//   const MutexLock lock(mutex_);

#ifndef TREECOMM_CORE_BASE_MUTEX_H_
#define TREECOMM_CORE_BASE_MUTEX_H_

#include "absl/base/config.h"
#include "absl/base/thread_annotations.h"  // IWYU pragma: export
#include "absl/synchronization/mutex.h"    // IWYU pragma: export

namespace treecomm::internal {

#if !defined(ABSL_LTS_RELEASE_VERSION) || ABSL_LTS_RELEASE_VERSION >= 20250814
using MutexLock = absl::MutexLock;
#else
// Older releases take only a pointer, which newer ones deprecate.
class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(absl::Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : mutex_(mutex) {
    mutex_.Lock();
  }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.Unlock(); }

 private:
  absl::Mutex& mutex_;
};
#endif

}  // namespace treecomm::internal

#endif  // TREECOMM_CORE_BASE_MUTEX_H_
