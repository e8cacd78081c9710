# shellcheck shell=bash
# Checks for installed programs, and says how to install those that are missing. To be sourced.

is_debian() {
  [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]]
}

# is_installed PROGRAM, where "compiler" stands for any C++ compiler.
is_installed() {
  if [[ $1 != compiler ]]; then
    command -v "$1"
  elif [[ $(uname) == Darwin ]]; then
    # The compilers on PATH exist, and do not work, before the developer tools are installed.
    xcode-select --print-path
  else
    command -v "${CC:-g++}" || command -v c++ || command -v clang++
  fi >/dev/null 2>&1
}

_install_command() {
  local manager=apt-get
  if is_installed dnf; then manager=dnf; fi
  if [[ $(uname) == Darwin ]]; then manager=brew; fi
  case $manager:$1 in
    brew:compiler) echo "xcode-select --install" ;;
    brew:*) echo "brew install $1" ;;
    *:bazelisk) echo "sudo $manager install npm && sudo npm install -g @bazel/bazelisk" ;;
    *:micromamba) echo "bash <(curl -L https://micro.mamba.pm/install.sh)" ;;
    apt-get:compiler) echo "sudo apt-get install g++" ;;
    apt-get:xz) echo "sudo apt-get install xz-utils" ;;
    dnf:compiler) echo "sudo dnf install gcc-c++" ;;
    *) echo "sudo $manager install $1" ;;
  esac
}

report_missing() {
  echo "treecomm: found no ${1/#compiler/C++ compiler}. Install it with: $(_install_command "$1")" >&2
}

# require PROGRAM...: reports each that is missing, and then exits.
require() {
  local program complete=true
  for program in "$@"; do
    if ! is_installed "$program"; then
      report_missing "$program"
      complete=false
    fi
  done
  $complete || exit 1
}
