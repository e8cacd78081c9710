#!/usr/bin/env bash
# archive_test.sh ARCHIVE: the bundle is small, stands alone, and fails clearly without a GPU.
set -euo pipefail

fail() {
  echo "FAILED: $1"
  exit 1
}

bytes=$(wc -c <"$1")
((bytes < 40000000)) || fail "it has $bytes bytes"
tar -xzf "$1" -C "$TEST_TMPDIR"
cd "$TEST_TMPDIR/treecomm-gpu"

export CUDA_VISIBLE_DEVICES=
for program in run bin/*; do
  ! output=$("./$program" 2>&1) || fail "$program passed without a GPU"
  grep -qE 'no NVIDIA driver was found|no GPU is visible' <<<"$output" || fail "$program: $output"
  [[ $program == run ]] && continue
  libraries=$(ldd "$program")
  ! grep -E 'lib(cuda|nccl|mpi)|not found' <<<"$libraries" || fail "$program needs those"
done
