#!/usr/bin/env bash
# fetch_modules.sh BAZEL_BINARY DIRECTORY
#
# Fills DIRECTORY with the modules of modules.txt, and with a SCOPE.bazelrc for each scope, which
# points Bazel at them in both Bzlmod and WORKSPACE builds.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tools/bootstrap/cache.sh
source "$here/cache.sh"

bazel_binary=$1
out=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Every module may load from these.
readonly RULE_SETS=(bazel_skylib platforms rules_cc rules_license rules_python)

# apt-get on Debian 13's source packages alone, with its state apart from the system's.
apt_sources() {
  apt-get -qq -o APT::Sandbox::User="$(id -un)" \
    -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts=- \
    -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch/cache" "$@"
}

# Fetches the index of source packages from the mirror that the system uses.
index_debian_sources() {
  local mirror keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  # shellcheck disable=SC2016 # apt-get expands these fields.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' |
    awk '!found && /debian/ && !/security/ { print; found = 1 }')
  [[ -n $mirror ]] || die "install Bazelisk, or add a Debian mirror to apt's sources"
  mkdir -p "$scratch/lists/partial" "$scratch/cache"
  echo "deb-src [signed-by=$keyring] $mirror trixie main" >"$scratch/sources.list"
  apt_sources update --error-on=any
}

# Each from_ORIGIN takes a module, its package and its checksum, and fills $directory.
from_debian() {
  local package=$2 sha256=$3 download=$scratch/$1
  mkdir "$download"
  (cd "$download" && apt_sources source --download-only --tar-only "$package" >/dev/null)
  local tarball=("$download"/*.orig.tar.*)
  sha256sum --check --status <<<"$sha256  ${tarball[0]}" ||
    die "${tarball[0]##*/} does not have the checksum in tools/bootstrap/modules.txt"
  tar --extract --file "${tarball[0]}" --directory "$directory" --strip-components=1 --no-same-owner
}

from_conda() {
  local prefix
  prefix=$(conda_env "$1" "$2")
  cp -RL "$prefix/include" "$directory/"
}

# The package has no BUILD files. The module gets each target of the oldest Abseil for which the
# package still has a library or a header.
from_abseil() {
  local prefix build package name
  prefix=$(conda_env "$1" "$2")
  mkdir "$directory/lib"
  cp -RL "$prefix/include" "$directory/"
  cp -L "$prefix"/lib/libabsl_*.so.* "$directory/lib/"
  cp "$here/abseil_newest.BUILD" "$directory/BUILD"
  for build in "$out/all/$1"/absl/*/BUILD.bazel; do
    package=$(basename "${build%/*}")
    mkdir -p "$directory/absl/$package"
    sed -nE 's/^    name = "(.*)",$/\1/p' "$build" | while read -r name; do
      if [[ -e $prefix/lib/pkgconfig/absl_$name.pc || -e $prefix/include/absl/$package/$name.h ]]; then
        echo "alias(name = '$name', actual = '//:prebuilt', visibility = ['//visibility:public'])"
      fi
    done >"$directory/absl/$package/BUILD"
  done
}

from_bazel() {
  # The binary is a zip archive with a program in front, about which unzip warns with status 1.
  unzip -qo "$bazel_binary" "$1/*" -d "${directory%/*}" 2>/dev/null || (($? == 1))
}

# Replaces a module's own MODULE.bazel, which names what only its tests need.
write_module_file() {
  local module=$1 rule_set
  {
    echo "module(name = \"$module\")"
    for rule_set in "${RULE_SETS[@]}"; do
      [[ $rule_set == "$module" ]] || echo "bazel_dep(name = \"$rule_set\")"
    done
  } >"$directory/MODULE.bazel"
}

mkdir -p "$out/empty-registry"
cat >"$out/all.bazelrc" <<RC
common --registry='file://${out// /%20}/empty-registry' --lockfile_mode=off
common --repository_disable_download
common --override_repository='com_google_absl=$out/all/abseil-cpp'
RC

index_debian_sources
while read -r module scope origin package sha256 <&3; do
  directory=$out/$scope/$module
  mkdir -p "$directory"
  [[ $origin == none ]] || "from_$origin" "$module" "$package" "$sha256"
  write_module_file "$module"
  if [[ -d $here/overlays/$module ]]; then
    cp -RL "$here/overlays/$module/." "$directory/"
  fi
  echo "common --override_module='$module=$directory'" >>"$out/$scope.bazelrc"
  echo "common --override_repository='$module=$directory'" >>"$out/$scope.bazelrc"
done 3< <(grep '^[a-z]' "$here/modules.txt")
