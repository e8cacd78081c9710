#!/usr/bin/env bash
# A job that loses a rank ends with an error, and does not hang.
set -uo pipefail

failed=0 limit=60
log=$TEST_TMPDIR/output

# run_limited COMMAND...: runs the command with its output in $log, and sets `status`. If it, or a
# process that it started, is still there after $limit seconds, ends them and sets it to "hung".
run_limited() {
  local job tenths
  set -m # The job gets a process group of its own.
  (LC_ALL=C "$@" 2>&1 | cat >"$log") </dev/null &
  job=$!
  set +m
  for ((tenths = 10 * limit; tenths > 0; tenths--)); do
    if ! kill -0 "$job" 2>/dev/null; then
      wait "$job"
      status=$?
      return
    fi
    sleep 0.1
  done
  # A launcher passes SIGTERM on to its ranks, which are in other groups.
  kill -TERM -- "-$job"
  sleep 1
  kill -KILL -- "-$job" 2>/dev/null
  status=hung
}

# expect_failure PATTERN COMMAND...
expect_failure() {
  local pattern=$1 status
  shift
  run_limited "$@"
  if [[ $status == 0 || $status == hung ]] || ! grep -qE "$pattern" "$log"; then
    printf 'FAILED: %s\nexpected an error with "%s", but got status %s and:\n%s\n' \
      "$*" "$pattern" "$status" "$(<"$log")"
    failed=1
  fi
}

# The check itself refuses a job that prints its error and then hangs, deaf to SIGTERM.
verdict=$(limit=1 expect_failure lost sh -c 'trap "" TERM; echo lost; sleep 60')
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
provider=shm
[[ $(uname) != Darwin ]] || provider=tcp
expect_failure 'WORLD_SIZE is 2, but MPI sees one process' \
  env WORLD_SIZE=2 UCX_TLS=self,sm FI_PROVIDER="$provider" FI_TCP_IFACE=lo0 \
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self HOME="${HOME:-/tmp}" TMPDIR=/tmp "$program"
exit "$failed"
