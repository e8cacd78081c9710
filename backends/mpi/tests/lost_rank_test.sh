#!/usr/bin/env bash
# A job that loses a rank ends with an error, and does not hang.
set -uo pipefail

failed=0 limit=60 grace=5

# expect_failure PATTERN COMMAND...
expect_failure() {
  local pattern=$1 output status
  shift
  output=$(LC_ALL=C timeout --verbose --kill-after="$grace" "$limit" "$@" 2>&1)
  status=$?
  # The status cannot tell a hang: 137 is also how a launcher reports a killed rank.
  if ((status == 0)) || [[ $output == *'timeout: sending signal'* ]] ||
    ! grep -qE "$pattern" <<<"$output"; then
    printf 'FAILED: %s\nexpected an error with "%s", but got status %d and:\n%s\n' \
      "$*" "$pattern" "$status" "$output"
    failed=1
  fi
}

# The check itself refuses a job that prints its error and then hangs, deaf to SIGTERM.
verdict=$(limit=0.5 grace=0.1 expect_failure lost sh -c 'trap "" TERM; echo lost; sleep 60')
if [[ $verdict != FAILED* ]]; then
  echo 'FAILED: a hang was accepted'
  failed=1
fi

job=$1 program=$2
expect_failure 'DEADLINE_EXCEEDED: rank [01]: .*waited 1s for .*2' "$job" stall
expect_failure 'dropping out' "$job" kill
expect_failure 'ABORTED: rank [01]: .*rank 2 left' "$job" return
expect_failure 'ABORTED: .*rank 2 left' "$job" exit
# As under a launcher that MPI does not know.
expect_failure 'WORLD_SIZE is 2, but MPI sees one process' \
  env WORLD_SIZE=2 UCX_TLS=self,sm FI_PROVIDER=shm "$program"
exit "$failed"
