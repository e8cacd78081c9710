// launch PROGRAM [ARGUMENT...]: runs a program as TREECOMM_SHM_RANKS processes
// of this machine, two by default. It exits as the first one that fails, and
// ends those that have not followed within two seconds.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

#ifdef __linux__
#include <sys/prctl.h>
#endif

namespace {

constexpr int kMaxRanks = 1024;
constexpr absl::Duration kGrace = absl::Seconds(2);

[[noreturn]] void BecomeRank(int rank, char** command) {
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
  for (const char* name : {"RANK", "LOCAL_RANK"}) {
    setenv(name, absl::StrCat(rank).c_str(), 1);
  }
  if (rank > 0) {
    // One process alone writes the files through which a test reports to Bazel.
    unsetenv("XML_OUTPUT_FILE");
    unsetenv("TEST_PREMATURE_EXIT_FILE");
  }
  execvp(command[0], command);
  std::perror(command[0]);
  _exit(127);
}

// Returns the exit code of the first that fails. `pids` has each rank's.
int AwaitAll(std::vector<pid_t> pids, int code) {
  absl::Time failed = code == 0 ? absl::InfiniteFuture() : absl::InfinitePast();
  for (size_t left = pids.size(); left > 0;) {
    int status = 0;
    const pid_t pid = waitpid(-1, &status, code == 0 ? 0 : WNOHANG);
    if (pid < 0 && errno != EINTR) return EXIT_FAILURE;
    const auto ended = std::ranges::find(pids, pid);
    if (pid <= 0 || ended == pids.end()) {
      for (const pid_t running : pids) {
        if (running > 0 && absl::Now() > failed + kGrace)
          kill(running, SIGKILL);
      }
      absl::SleepFor(absl::Milliseconds(10));
      continue;
    }
    *ended = 0;
    --left;
    if (code != 0 || status == 0) continue;
    failed = absl::Now();
    code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    if (WIFSIGNALED(status)) {
      std::fprintf(stderr, "Rank %td was ended by signal %d.\n",
                   ended - pids.begin(), WTERMSIG(status));
    }
  }
  return code;
}

}  // namespace

int main(int argc, char** argv) {
  int ranks = 2;
  const char* const text = std::getenv("TREECOMM_SHM_RANKS");
  if (text != nullptr && *text != '\0' &&
      !(absl::SimpleAtoi(text, &ranks) && ranks >= 1 && ranks <= kMaxRanks)) {
    std::fprintf(stderr, "TREECOMM_SHM_RANKS takes 1 to %d, not '%s'.\n",
                 kMaxRanks, text);
    return 2;
  }
  if (argc < 2) {
    std::fprintf(stderr, "Usage: %s PROGRAM [ARGUMENT...]\n", argv[0]);
    return 2;
  }
  std::random_device random;
  setenv("TREECOMM_JOB",
         absl::StrCat(random(), "-", random(), "-", random()).c_str(), 1);
  for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE"}) {
    setenv(name, absl::StrCat(ranks).c_str(), 1);
  }

  std::vector<pid_t> pids;
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t pid = fork();
    if (pid == 0) BecomeRank(rank, argv + 1);
    if (pid < 0) {
      std::perror("fork");
      return AwaitAll(pids, EXIT_FAILURE);
    }
    pids.push_back(pid);
  }
  return AwaitAll(pids, 0);
}
