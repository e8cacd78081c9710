# shellcheck shell=bash
# The cache of fetched tools and sources, outside the checkout. To be sourced.

shopt -s inherit_errexit

CHECKOUT=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
CACHE=$(realpath -m "${TREECOMM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/treecomm}")
readonly CHECKOUT CACHE
export CHECKOUT

die() {
  echo "treecomm: $*" >&2
  exit 1
}

# Prints a short hash of standard input.
short_hash() {
  sha256sum | cut -c1-12
}

# cached NAME COMMAND...: prints the directory $CACHE/NAME, which `COMMAND... DIRECTORY` creates
# the first time. NAME must change whenever the contents should. Concurrent callers wait for the
# first, and what an interrupted one left is thrown away.
cached() {
  local dir=$CACHE/$1
  shift
  if [[ ! -e $dir/.complete ]]; then
    mkdir -p "$CACHE"
    (
      flock 9
      if [[ ! -e $dir/.complete ]]; then
        echo "treecomm: setting up $dir" >&2
        rm -rf "$dir"
        "$@" "$dir" >&2 </dev/null
        touch "$dir/.complete"
      fi
    ) 9>"$dir.lock"
  fi
  echo "$dir"
}

# conda_env NAME PACKAGE=VERSION...: prints the prefix of an environment with those conda-forge
# packages. micromamba checks each against the channel's checksum.
conda_env() {
  local name=$1
  shift
  cached "$name-$(short_hash <<<"$*")" _create_conda_env "$@"
}

_create_conda_env() {
  local packages=("${@:1:$#-1}") prefix=${!#} log
  command -v micromamba >/dev/null || die "install micromamba, which fetches ${packages[*]}"
  # With --quiet, micromamba would not say why it fails.
  log=$(micromamba create --yes --override-channels --channel conda-forge \
    --prefix "$prefix" "${packages[@]}" 2>&1) ||
    die "could not install ${packages[*]}:"$'\n'"$(tail -n 15 <<<"$log")"
}
