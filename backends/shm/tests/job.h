#ifndef TREECOMM_BACKENDS_SHM_TESTS_JOB_H_
#define TREECOMM_BACKENDS_SHM_TESTS_JOB_H_

#include <random>
#include <string>

#include "absl/strings/str_cat.h"

namespace treecomm::internal::shm {

// A name that no other test uses.
inline std::string NewJob() {
  std::random_device random;
  return absl::StrCat(random(), "-", random());
}

}  // namespace treecomm::internal::shm

#endif  // TREECOMM_BACKENDS_SHM_TESTS_JOB_H_
