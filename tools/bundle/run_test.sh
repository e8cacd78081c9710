#!/usr/bin/env bash
# run_test.sh SCRIPT: the bundle's script, on programs that write down how they were started.
set -euo pipefail

mkdir "$TEST_TMPDIR/bin"
cp "$1" "$TEST_TMPDIR/run"
cd "$TEST_TMPDIR"
cat >bin/gpu_info <<'END'
#!/bin/sh
printf '%s\nsome GPUs\n' "$FOUND"
END
cat >bin/conformance <<'END'
#!/bin/sh
call="${0##*/} ${RANK:--}/${WORLD_SIZE:--} ${NCCL_HOSTID:--} ${NCCL_SOCKET_IFNAME:--} $*"
echo "$call" >>calls
[ "${0##*/}" != gpu_kernels ] || echo "pack vs_copy=${PACKS:-0.9 target met}"
case $call in
  ${FAILS:-none}) exit 1 ;;
  ${HANGS:-none}) exec sleep 100 ;;
esac
END
chmod +x bin/*
for name in collectives gpu_kernels gpu_test python3; do cp bin/conformance bin/$name; done
export PATH=$PWD/bin:$PATH

# check STATUS VARIABLE=VALUE...: runs the script.
check() {
  local status=0
  : >calls
  env "${@:2}" ./run >output 2>&1 || status=$?
  [[ $status == "$1" ]] || fail "${*:2} gave status $status"
}
fail() {
  cat output calls
  echo "FAILED: $1"
  exit 1
}
has() { grep -qE "$2" "$1" || fail "no '$2' in $1"; }
lacks() { ! grep -qE "$2" "$1" || fail "'$2' is in $1"; }

check 0 FOUND='8 0 0'
has output '^=== some GPUs' && has output vs_copy=0.9 && has output ^PASSED
has calls '^conformance -/- - -' && has calls ^collectives && lacks calls rank0
has calls '^python3 .*--nproc-per-node=8 .*/check_torch.py' && has output 'torch +ok'
check 1 FOUND='8 0 0' FAILS='python3*check_torch.py'
has output 'torch +FAILED'
check 0 FOUND='8 0 0' FAILS='python3*'
has output 'torch +SKIPPED' && lacks calls check_torch
has output ^INCOMPLETE && lacks output PASSED

check 0 FOUND='8 0 0' PACKS='0.5 TARGET MISSED'
has output 'kernels_target +MISSED' && has output '^TARGET MISSED' && lacks output PASSED

check 0 FOUND='1 0 0'
lacks output MISSED
[[ $(echo treecomm-results/*) == 'treecomm-results/logs.tar.gz treecomm-results/summary.txt' ]] ||
  fail 'it must leave one archive and one summary'
has treecomm-results/summary.txt ^PASSED && has <(tar -tf treecomm-results/logs.tar.gz) suite_3.*2.log
[[ $(grep -m 1 -E '^(collectives|conformance|python3)' calls) == collectives* ]] ||
  fail 'a slow test could take the time of the benchmarks'
has calls '^python3 2/3 rank2 lo .*check_torch.py --store=' && has output 'torch_2_on_one_gpu +ok'
has calls '^conformance 1/2 rank1 lo .*On2' && has calls '^conformance 2/3 rank2 lo .*On3'

check 1 FOUND='1 0 0' FAILS='conformance?2/3*'
has output 'suite_2_on_one_gpu +ok' && has output 'suite_3_on_one_gpu +FAILED'
has output 'collectives +ok'

# Under a launcher no rank starts others, and only rank 0 reports what went well.
check 0 FOUND='1 1 2' RANK=1 WORLD_SIZE=2
has calls '^conformance 1/2 - -' && lacks calls rank0 && lacks output .
check 1 FOUND='1 1 2' FAILS='collectives*'
has output '^=== rank 1' && has output 'collectives +FAILED'

check 1 FOUND='1 0 0' HANGS='conformance*' TREECOMM_BUNDLE_SECONDS=4
has output 'suite +(TIMEOUT|NO TIME)' && has output 'suite_3_on_one_gpu +NO TIME' && lacks calls On3

check 2 TREECOMM_BUNDLE_SECONDS=soon
