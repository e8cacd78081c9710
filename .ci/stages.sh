# shellcheck shell=bash
# What .ci/run and .ci/platforms share. To be sourced by a script that defines the array STAGES,
# and the functions `prepare STAGE...` and `run_stage STAGE`, and then calls `main "$@"`.

# shellcheck disable=SC2034 # Those scripts use it.
readonly FLAGS=(--config=strict --curses=no --color=no --show_progress_rate_limit=60)

export TREECOMM_BOOTSTRAP=${TREECOMM_BOOTSTRAP:-1}

# install_packages PACKAGE...: installs those Debian packages that are missing, which needs root.
install_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  apt-get update -qq &&
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" \
      >/dev/null
}

bazel_test() {
  tools/bazel test "${FLAGS[@]}" --keep_going --nocache_test_results "$@"
}

# Counts the targets in Bazel's test summary whose status matches $1.
count_targets() {
  grep -cE "^//[^ ]+ +($1)" "$log"
}

# Runs the stages named, or all. The closing line counts each test target of each configuration, and
# each other stage as one.
main() {
  (($#)) || set -- "${STAGES[@]}"
  for stage in "$@"; do
    if [[ " ${STAGES[*]} " != *" $stage "* ]]; then
      echo "No stage '$stage'. The stages are: ${STAGES[*]}" >&2
      exit 2
    fi
  done

  install_packages g++ git unzip xz-utils && prepare "$@" || exit
  log=$(mktemp)
  trap 'rm -f "$log"' EXIT

  passed=0 failed=0 skipped=0 summary=
  for stage in "$@"; do
    echo "=== $stage"
    start=$SECONDS
    run_stage "$stage" </dev/null 2>&1 | tee "$log"
    status=${PIPESTATUS[0]}
    stage_passed=$(count_targets PASSED)
    stage_failed=$(count_targets 'FAILED|TIMEOUT|NO STATUS')
    if ((status == 0)); then
      verdict=ok
      ((stage_passed)) || stage_passed=1
    else
      verdict=FAILED
      ((stage_failed)) || stage_failed=1
    fi
    ((passed += stage_passed, failed += stage_failed, skipped += $(count_targets SKIPPED)))
    printf -v line '%-20s %-7s %5d s\n' "$stage" "$verdict" $((SECONDS - start))
    printf '%s' "$line"
    summary+=$line
  done

  printf '=== summary\n%s%-28s %5d s\n' "$summary" total "$SECONDS"
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0))
}
