"""treecomm's dependencies for WORKSPACE builds. MODULE.bazel declares them for Bzlmod."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("//tools/cuda:repo.bzl", "local_cuda")
load("//tools/mpi:repo.bzl", "local_mpi")

def _github_archive(name, path, **kwargs):
    if not native.existing_rule(name):
        http_archive(name = name, urls = ["https://github.com/" + path], **kwargs)

def treecomm_deps():
    """Declares what the public targets need, except repositories that are already declared.

    @platforms and @rules_cc are the ones that Bazel supplies to every WORKSPACE.
    """
    _github_archive(
        name = "abseil-cpp",
        # Later releases need a newer @rules_cc than Bazel 7 supplies.
        path = "abseil/abseil-cpp/releases/download/20240722.1/abseil-cpp-20240722.1.tar.gz",
        integrity = "sha256-QM7mdgQGCnyHlNkxU4y1X01EQHPlVpgMiLbEm7mxm7c=",
        strip_prefix = "abseil-cpp-20240722.1",
    )
    _github_archive(
        name = "bazel_skylib",
        path = "bazelbuild/bazel-skylib/releases/download/1.7.1/bazel-skylib-1.7.1.tar.gz",
        sha256 = "bc283cdfcd526a52c3201279cda4bc298652efa898b10b4db0837dc51652756f",
    )
    _github_archive(
        name = "dlpack",
        path = "dmlc/dlpack/archive/refs/tags/v1.3.tar.gz",
        integrity = "sha256-89Vn+IX2wUIYOvyRpYhzsx0OCzb6ouRcIyuYx0WWQE8=",
        strip_prefix = "dlpack-1.3",
        build_file = Label("//tools/build:dlpack.BUILD"),
    )
    _github_archive(
        name = "highway",
        path = "google/highway/releases/download/1.2.0/highway-1.2.0.tar.gz",
        integrity = "sha256-WOnV1B1lc60VJFrXauxTppSZynSAwJLYmcRCSBLtkG8=",
        strip_prefix = "highway-1.2.0",
    )
    _github_archive(
        name = "rules_license",  # Highway's BUILD file loads it.
        path = "bazelbuild/rules_license/releases/download/1.0.0/rules_license-1.0.0.tar.gz",
        sha256 = "26d4021f6898e23b82ef953078389dd49ac2b5618ac564ade4ef87cced147b38",
    )
    _github_archive(
        name = "xxhash",
        path = "Cyan4973/xxHash/archive/refs/tags/v0.8.3.tar.gz",
        integrity = "sha256-quYI3+ghPf0F2QmldxjvgvMHIsOSNEWD0/OQUMfymoA=",
        strip_prefix = "xxHash-0.8.3",
        build_file = Label("//tools/build:xxhash.BUILD"),
    )
    if not native.existing_rule("local_cuda"):
        local_cuda(name = "local_cuda")
    if not native.existing_rule("local_mpi"):
        local_mpi(name = "local_mpi")

    # For //bench:collectives_main, //tests/conformance:suite and //tools:explain.
    _github_archive(
        name = "google_benchmark",
        path = "google/benchmark/archive/refs/tags/v1.9.1.tar.gz",
        integrity = "sha256-MhMcCO4x7v8siWjX6HTzy2SANDd9/DKkw3f6h5bYSYE=",
        strip_prefix = "benchmark-1.9.1",
    )
    _github_archive(
        name = "googletest",
        path = "google/googletest/releases/download/v1.16.0/googletest-1.16.0.tar.gz",
        integrity = "sha256-eMZ2/GOIFSm/l7+dRZSNkFpmgz+/pTGOos10eMuY85k=",
        strip_prefix = "googletest-1.16.0",
    )
    _github_archive(
        name = "nlohmann_json",
        path = "nlohmann/json/archive/refs/tags/v3.11.3.tar.gz",
        sha256 = "0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406",
        strip_prefix = "json-3.11.3",
    )

def treecomm_dev_deps():
    """Declares what only treecomm's own tests need. Not for consumers."""
    _github_archive(
        name = "rules_shell",
        path = "bazelbuild/rules_shell/releases/download/v0.6.1/rules_shell-v0.6.1.tar.gz",
        integrity = "sha256-5rh8ib0LJwOeOvLF2gEUdFLyQPddUF9baICHTzEDYwc=",
        strip_prefix = "rules_shell-0.6.1",
    )
