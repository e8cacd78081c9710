load("//tools/build:defs.bzl", "tc_binary", "tc_library")

tc_library(
    name = "shm",
    srcs = ["shm_backend.cc"],
    hdrs = ["shm_backend.h"],
    implementation_deps = [
        ":channel",
        "//backends:launched_process",
        "//backends/p2p",
        "//core/base",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//backends/host",
        "//core",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)

# OpenWorld() on shared memory.
tc_library(
    name = "world",
    srcs = ["world.cc"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":shm",
        "//backends:process_world",
        "//backends:world_api",
        "//core/base",
        "@abseil-cpp//absl/status:statusor",
    ],
)

# What --config=shm runs tests and programs under.
tc_binary(
    name = "launch",
    srcs = ["launch.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)

tc_library(
    name = "channel",
    srcs = [
        "channel.cc",
        "endpoint.cc",
        "linux.cc",
        "mailbox.cc",
        "meeting.cc",
        "neighbours.cc",
        "node.cc",
        "ring_copier.cc",
    ],
    hdrs = [
        "channel.h",
        "endpoint.h",
        "linux.h",
        "mailbox.h",
        "meeting.h",
        "neighbours.h",
        "node.h",
        "region.h",
        "ring.h",
        "ring_copier.h",
    ],
    linkopts = ["-pthread"],
    visibility = ["//backends:__subpackages__"],
    deps = [
        "//backends/host:kernels",
        "//backends/host:system",
        "//backends/p2p",
        "//core/backend",
        "//core/base",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/types:span",
    ],
)
