# The README's commands on real machines, with Bazelisk and the registry's modules.
# This workflow has been checked with actionlint, and has not yet run.
name: platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.os }}, Bazel ${{ matrix.bazel }}, ${{ matrix.mpi }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: macos-15, bazel: 7.7.1, mpi: mpich}
          - {os: macos-15, bazel: 9.0.0, mpi: open-mpi}
          - {os: ubuntu-24.04-arm, bazel: 7.7.1, mpi: libopenmpi-dev}
          - {os: ubuntu-24.04, bazel: 8.7.0, mpi: libopenmpi-dev}
          - {os: ubuntu-24.04, bazel: 9.0.0, mpi: libopenmpi-dev}
    env:
      USE_BAZEL_VERSION: ${{ matrix.bazel }}
      MPI_PACKAGE: ${{ matrix.mpi }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'macOS'
        run: brew install bazelisk "$MPI_PACKAGE"
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes "$MPI_PACKAGE"
          command -v bazelisk || npm install -g @bazel/bazelisk
      - run: tools/bazel run //examples:quickstart
      - run: tools/bazel test --keep_going //...
      - name: Build another project that depends on treecomm
        working-directory: tests/consumers/bzlmod
        run: |
          bazelisk run --override_module=treecomm="$GITHUB_WORKSPACE" //:main
          bazelisk build --override_module=treecomm="$GITHUB_WORKSPACE" //:all @treecomm//tools:explain
