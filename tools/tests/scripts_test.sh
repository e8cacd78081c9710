#!/usr/bin/env bash
# tools/bazel and the cache, on a PATH with only programs that macOS has, and with a mock of each
# program that differs between systems.
set -uo pipefail

scratch=$TEST_TMPDIR
bin=$scratch/bin
mkdir "$bin" "$scratch/checkout"
cp -RL tools "$scratch/checkout/"
tools=$scratch/checkout/tools
ln -s "$BASH" "$bin/bash"
for program in cut dirname mkdir readlink rm sleep touch; do
  ln -s "$(command -v "$program")" "$bin/"
done
failed=0

# mock NAME CODE
mock() {
  printf '#!/bin/sh\n%s\n' "$2" >"$bin/$1"
  chmod +x "$bin/$1"
}

# Some Linux systems have only the second of each pair. macOS's cannot be called through a link.
for program in "$(command -v perl || command -v flock)" "$(command -v shasum || command -v sha256sum)"; do
  mock "${program##*/}" "exec '$program' \"\$@\""
done

# expect STATUS OUTPUT [VARIABLE=VALUE...] COMMAND...: the output is a pattern.
expect() {
  local status=$1 pattern=$2 output actual
  shift 2
  output=$(env -i PATH="$bin" TREECOMM_CACHE="$scratch/cache" "$@" 2>&1)
  actual=$?
  # shellcheck disable=SC2053
  if [[ $actual != "$status" || $output != $pattern ]]; then
    printf 'FAILED: %s\nexpected status %d and "%s", but got %d and:\n%s\n' \
      "$*" "$status" "$pattern" "$actual" "$output"
    failed=1
  fi
}

# with_cache CODE: a script that sources cache.sh.
with_cache() {
  echo "set -euo pipefail; source '$tools/bootstrap/cache.sh'; $1"
}

mock uname 'echo Linux'
expect 1 '*apt-get install npm && sudo npm install -g @bazel/bazelisk*apt-get install g++' "$tools/bazel" test
mock dnf true
expect 1 '*dnf install gcc-c++' "$tools/bazel" test

mock uname 'echo Darwin'
mock xcode-select 'exit 2'
expect 1 '*brew install bazelisk*xcode-select --install' "$tools/bazel" test
mock bazelisk 'echo "bazelisk: $# $*"'
expect 0 '*xcode-select --install*bazelisk: 1 test' "$tools/bazel" test
mock xcode-select true
expect 0 'bazelisk: 2 run a b' "$tools/bazel" run 'a b'
expect 0 'bazelisk: 0 ' "$tools/bazel"

# Bazelisk calls the script back.
mock real 'echo "real: $*"'
expect 0 'real: test' BAZEL_REAL="$bin/real" "$tools/bazel" test

# Bazel's own launcher names the version of .bazelversion, even if it has only another.
expect 1 '*brew install bazelisk' BAZEL_REAL="$bin/bazel-7.7.1" "$tools/bazel" test
mock bazel-real 'echo "bazel-real: $*"'
expect 0 'bazel-real: test' BAZEL_REAL="$bin/bazel-7.7.1" "$tools/bazel" test

# A link to the script is neither Bazel nor the place of the checkout.
rm "$bin/bazelisk"
ln -s ../checkout/tools/bazel "$bin/bazel"
expect 1 '*brew install bazelisk' bazel test

expect 0 5891b5b522d5 bash -c "$(with_cache 'short_hash <<<hello')"
# shellcheck disable=SC2016 # The inner shell expands these.
{
  expect 1 '*brew install micromamba' bash -c "$(with_cache 'prefix=$(conda_env name package=1)')"

  # A step that fails stops the rest, and leaves no entry for the next caller.
  expect 1 '*setting up*/entry' bash -c \
    "$(with_cache 'create() { mkdir "$1"; false; echo went on; }; dir=$(cached entry create)')"

  # Bash ignores `set -e` before a `||`.
  expect 7 '*setting up*/entry' bash -c \
    "$(with_cache 'create() { mkdir "$1" && false; }; dir=$(cached entry create) || exit 7')"

  # Of two callers at once, one creates the entry and both get it.
  expect 0 'treecomm: setting up*/entry?created?made' bash -c "$(with_cache '
    create() { mkdir "$1"; sleep 0.5; echo created; echo made >"$1/file"; }
    cached entry create >/dev/null & first=$!
    dir=$(cached entry create); wait $first; echo "$(<"$dir/file")"')"
}
exit "$failed"
