load("//tools/build:defs.bzl", "tc_library")

# OpenWorld() on the backend that the build chose.
tc_library(
    name = "backends",
    hdrs = ["world.h"],
    implementation_deps = select({
        "//:backend_is_mpi": ["//backends/mpi:world"],
        "//:backend_is_nccl": ["//backends/nccl:world"],
        "//:backend_is_shm": ["//backends/shm:world"],
        "//:backend_is_sim": ["//sim:world"],
    }),
    visibility = ["//visibility:public"],
    deps = [
        ":world_api",
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ] + select({
        "//:backend_is_mpi": ["//backends/mpi"],
        "//:backend_is_nccl": ["//backends/nccl"],
        "//:backend_is_shm": ["//backends/shm"],
        "//:backend_is_sim": ["//sim"],
    }),
)

# The interface alone, for the backends that implement it.
tc_library(
    name = "world_api",
    hdrs = ["world.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tc_library(
    name = "process_world",
    srcs = ["process_world.cc"],
    hdrs = ["process_world.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":world_api",
        "//backends/host",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)

tc_library(
    name = "launched_process",
    srcs = ["launched_process.cc"],
    hdrs = ["launched_process.h"],
    visibility = [":__subpackages__"],
    deps = [
        "//core/backend",
        "//core/base",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)
