#!/usr/bin/env bash
# fetch_modules.sh BAZEL_BINARY DIRECTORY
#
# Fills DIRECTORY with the modules of modules.txt, and with all.bazelrc and dev.bazelrc, which
# point Bazel at them in both Bzlmod and WORKSPACE builds.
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

from_debian() {
  local module=$1 package=$2 sha256=$3 download=$scratch/$1
  mkdir "$download"
  (cd "$download" && apt_sources source --download-only --tar-only "$package" >/dev/null)
  local tarball=("$download"/*.orig.tar.*)
  sha256sum --check --status <<<"$sha256  ${tarball[0]}" ||
    die "${tarball[0]##*/} does not have the checksum in tools/bootstrap/modules.txt"
  tar --extract --file "${tarball[0]}" --directory "$out/$module" --strip-components=1 \
    --no-same-owner
}

from_conda() {
  local module=$1 prefix
  prefix=$(conda_env "$module" "$2")
  cp -RL "$prefix/include" "$out/$module/"
}

from_bazel() {
  # The binary is a zip archive with a program in front, about which unzip warns with status 1.
  unzip -qo "$bazel_binary" "$1/*" -d "$out" 2>/dev/null || (($? == 1))
}

# Replaces a module's own MODULE.bazel, which names what only its tests need.
write_module_file() {
  local module=$1 rule_set
  {
    echo "module(name = \"$module\")"
    for rule_set in "${RULE_SETS[@]}"; do
      [[ $rule_set == "$module" ]] || echo "bazel_dep(name = \"$rule_set\")"
    done
  } >"$out/$module/MODULE.bazel"
}

mkdir -p "$out/empty-registry"
cat >"$out/all.bazelrc" <<RC
common --registry='file://${out// /%20}/empty-registry' --lockfile_mode=off
common --repository_disable_download
common --override_repository='com_google_absl=$out/abseil-cpp'
RC

index_debian_sources
while read -r module scope origin package sha256 <&3; do
  mkdir "$out/$module"
  [[ $origin == none ]] || "from_$origin" "$module" "$package" "$sha256"
  write_module_file "$module"
  if [[ -d $here/overlays/$module ]]; then
    cp -RL "$here/overlays/$module/." "$out/$module/"
  fi
  echo "common --override_module='$module=$out/$module'" >>"$out/$scope.bazelrc"
  echo "common --override_repository='$module=$out/$module'" >>"$out/$scope.bazelrc"
done 3< <(grep '^[a-z]' "$here/modules.txt")
