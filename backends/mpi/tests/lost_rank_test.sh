#!/usr/bin/env bash
# A job that loses a rank ends with an error, and does not hang.
set -uo pipefail

failed=0

# expect_failure PATTERN COMMAND...
expect_failure() {
  local pattern=$1 output status
  shift
  output=$(timeout --kill-after=5 60 "$@" 2>&1)
  status=$?
  if ((status == 0 || status == 124)) || ! grep -qE "$pattern" <<<"$output"; then
    printf 'FAILED: %s\nexpected an error with "%s", but got status %d and:\n%s\n' \
      "$*" "$pattern" "$status" "$output"
    failed=1
  fi
}

job=$1 program=$2
expect_failure 'DEADLINE_EXCEEDED: rank [01]: .*waited 1s for .*2' "$job" stall
expect_failure 'dropping out' "$job" kill
expect_failure 'ABORTED: rank [01]: .*rank 2 left' "$job" return
expect_failure 'ABORTED: .*rank 2 left' "$job" exit
# As under a launcher that MPI does not know.
expect_failure 'WORLD_SIZE is 2, but MPI sees one process' \
  env WORLD_SIZE=2 UCX_TLS=self,sm FI_PROVIDER=shm "$program"
exit "$failed"
