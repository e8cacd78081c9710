# shellcheck shell=bash
# The cache of fetched tools and sources, outside the checkout. To be sourced.
#
# Like every script that users run, it must work with macOS's Bash 3.2 and without GNU tools.

CHECKOUT=$(CDPATH='' cd -P "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${TREECOMM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/treecomm}
mkdir -p "$CACHE"
CACHE=$(CDPATH='' cd -P "$CACHE" && pwd)
readonly CHECKOUT CACHE
export CHECKOUT

# shellcheck source=tools/bootstrap/prerequisites.sh
source "$CHECKOUT/tools/bootstrap/prerequisites.sh"

die() {
  echo "treecomm: $*" >&2
  exit 1
}

# Prints a short hash of standard input.
short_hash() {
  if is_installed sha256sum; then sha256sum; else shasum -a 256; fi | cut -c1-12
}

# Waits for the lock of the file on standard input, which lasts until the file is closed.
_lock() {
  if is_installed flock; then flock 0; else perl -e 'flock(STDIN, 2) or die "flock: $!"'; fi
}

# cached NAME COMMAND...: prints the directory $CACHE/NAME, which `COMMAND... DIRECTORY` creates
# the first time. NAME must change whenever the contents should. Concurrent callers wait for the
# first, and what an interrupted one left is thrown away.
cached() {
  set -e # Bash turns it off within $(...).
  local dir=$CACHE/$1
  shift
  if [[ ! -e $dir/.complete ]]; then
    (
      _lock <&9
      if [[ ! -e $dir/.complete ]]; then
        echo "treecomm: setting up $dir" >&2
        rm -rf "$dir"
        "$@" "$dir" >&2 </dev/null
        # shellcheck disable=SC2181 # Before a caller's `||`, Bash ignores `set -e` even so.
        (($? != 0)) || touch "$dir/.complete"
      fi
    ) 9<>"$dir.lock"
  fi
  [[ -e $dir/.complete ]] || return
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
  require micromamba
  # With --quiet, micromamba would not say why it fails.
  log=$(micromamba create --yes --override-channels --channel conda-forge \
    --prefix "$prefix" "${packages[@]}" 2>&1) ||
    die "could not install ${packages[*]}:"$'\n'"$(tail -n 15 <<<"$log")"
}
