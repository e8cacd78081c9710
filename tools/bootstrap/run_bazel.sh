#!/usr/bin/env bash
# Runs conda-forge's Bazel on the modules of modules.txt, setting both up the first time.
set -euo pipefail

# shellcheck source=tools/bootstrap/cache.sh
source "$(dirname "$0")/cache.sh"
here=$CHECKOUT/tools/bootstrap

is_debian || die "only on Debian can tools/bazel set up Bazel by itself. Unset TREECOMM_BOOTSTRAP."
require micromamba unzip xz compiler

# Succeeds if the workspace around the current directory is treecomm's own.
in_own_workspace() {
  local dir=$PWD
  until [[ -z $dir || -f $dir/MODULE.bazel || -f $dir/WORKSPACE || -f $dir/WORKSPACE.bazel ]]; do
    dir=${dir%/*}
  done
  [[ $dir -ef $CHECKOUT ]]
}

# Prints the path of the newest clang-N on PATH, or else of clang. Debian's plain clang is often
# older than one installed beside it.
newest_clang() {
  local version
  for version in {30..16}; do
    command -v "clang-$version" && return
  done
  command -v clang || echo clang
}

# write_settings TEXT DIRECTORY
write_settings() {
  mkdir "$2"
  echo "$1" >"$2/bazelrc"
}

version=$(<"$CHECKOUT/.bazelversion")
prefix=$(conda_env bazel "bazel=$version")
# conda-forge's `bazel` is a wrapper that splits arguments at spaces.
binary=$prefix/bin/bazel-real

recipe=$(cd "$here" &&
  find -L ./*.BUILD fetch_modules.sh modules.txt overlays -type f -exec sha256sum {} + | LC_ALL=C sort)
modules=$(cached "modules-$(short_hash <<<"$version $recipe")" "$here/fetch_modules.sh" "$binary")

settings="import '$modules/all.bazelrc'
build --disk_cache='$CACHE/disk' --experimental_disk_cache_gc_max_size=8G"
case ${TREECOMM_ABSEIL:-oldest} in
  oldest) ;;
  newest) settings+=$'\n'"import '$modules/newest.bazelrc'" ;;
  *) die "TREECOMM_ABSEIL must be oldest or newest" ;;
esac
if in_own_workspace; then
  settings+="
import '$modules/dev.bazelrc'
build:_clang --repo_env=CC='$(newest_clang)'"
fi
rc=$(cached "settings-$(short_hash <<<"$settings")" write_settings "$settings")/bazelrc

export JAVA_HOME=$prefix/lib/jvm
if [[ $* == --version ]]; then
  exec "$binary" --version
fi
# Bazel unpacks helper programs into its output root, and conda-forge's find their libraries by a
# path relative to this one.
exec "$binary" --output_user_root="$prefix/share/bazel" --bazelrc="$rc" "$@"
