load("//tools/build:defs.bzl", "tc_library", "tc_test")

package(default_testonly = True)

tc_library(
    name = "private_headers",
    hdrs = [
        "clique.h",
        "host_launch.h",
        "machine.h",
        "memory.h",
        "options.h",
    ],
    deps = [
        "//backends/nccl:vendor",
        "//backends/nccl/kernels:table",
        "//core/backend",
        "@abseil-cpp//absl/container:inlined_vector",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

# The NCCL backend on a stand-in for CUDA and NCCL, in place of //backends/nccl.
tc_library(
    name = "stand_in",
    srcs = [
        "clique.cc",
        "fake_cuda.cc",
        "fake_nccl.cc",
        "host_launch.cc",
        "machine.cc",
        "memory.cc",
        "stand_in.cc",
    ],
    hdrs = [
        "options.h",
        "stand_in.h",
    ],
    implementation_deps = [
        ":private_headers",
        "//backends/host:kernels",
        "//backends/nccl:vendor",
        "//backends/nccl/kernels:bodies",
        "//core/backend",
        "//core/base",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//backends/nccl:api",
        "@abseil-cpp//absl/base:core_headers",
        "@abseil-cpp//absl/container:inlined_vector",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/hash",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
    # The backend needs its LinkedVendor(), but does not depend on it.
    alwayslink = True,
)

# OpenWorld() on the stand-in, in place of //backends.
tc_library(
    name = "world",
    srcs = ["open_world.cc"],
    implementation_deps = [
        "//backends/nccl:backend",
        "//core/base",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":stand_in",
        "//backends:world_api",
        "@abseil-cpp//absl/strings",
    ],
)

# Every access of a kernel is checked, which is slow. Unoptimised builds, as for the sanitizers, run
# some cases for three ranks, and those that close a communicator.
tc_test(
    name = "conformance_test",
    size = "medium",
    args = select({
        "//tests:optimised": ["--seeds=6"],
        "//conditions:default": [
            "--seeds=1",
            "--gtest_filter=Random.On3:Gather.On3:SendRecv.On3:Ulysses.On3:Closing.*",
        ],
    }),
    main = False,
    deps = [
        ":world",
        "//tests/conformance:suite",
    ],
)

tc_test(
    name = "host_control_conformance_test",
    size = "medium",
    srcs = ["host_control_world.cc"],
    args = [
        "--seeds=3",
        "--first_seed=6",
    ],
    main = False,
    tags = ["nosan"],
    deps = [
        ":stand_in",
        "//backends:world_api",
        "//backends/nccl:api",
        "//core/base",
        "//sim:launch",
        "//tests/conformance:suite",
    ],
)

tc_test(
    name = "stand_in_test",
    srcs = ["stand_in_test.cc"],
    deps = [
        ":stand_in",
        "//backends/nccl:test_util",
        "//backends/nccl:vendor",
        "//backends/nccl/kernels:table_builder",
    ],
)
