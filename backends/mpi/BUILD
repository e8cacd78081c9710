load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "mpi",
    srcs = ["mpi_backend.cc"],
    hdrs = ["mpi_backend.h"],
    implementation_deps = [":transport"],
    visibility = ["//visibility:public"],
    deps = [
        "//backends/host",
        "//core",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/time",
        "@local_mpi//:mpi",
    ],
)

# Linked beside the NCCL backend, it lets ranks on several machines agree over MPI.
tc_library(
    name = "control",
    srcs = ["control.cc"],
    implementation_deps = [
        ":transport",
        "//backends:launched_process",
        "//core/base",
        "@abseil-cpp//absl/strings",
        "@local_mpi//:mpi",
    ],
    visibility = ["//visibility:public"],
    alwayslink = True,
)

# OpenWorld() on MPI.
tc_library(
    name = "world",
    srcs = ["world.cc"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":mpi_world",
        "//backends:world_api",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tc_library(
    name = "mpi_world",
    srcs = ["mpi_world.cc"],
    hdrs = ["mpi_world.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":transport",
        "//backends:process_world",
        "//backends:world_api",
        "//backends/p2p",
        "//core/base",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@local_mpi//:mpi",
    ],
)

tc_library(
    name = "transport",
    srcs = [
        "group.cc",
        "private_comm.cc",
        "process.cc",
        "transport.cc",
    ],
    hdrs = [
        "backoff.h",
        "errors.h",
        "group.h",
        "private_comm.h",
        "process.h",
        "transport.h",
    ],
    visibility = [
        "//backends/mpi/tests:__pkg__",
        "//bench/harness:__pkg__",
    ],
    deps = [
        "//backends/host:system",
        "//backends/p2p",
        "//core/backend",
        "//core/base",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
        "@local_mpi//:mpi",
    ],
)
