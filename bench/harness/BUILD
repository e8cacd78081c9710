load("@local_mpi//:config.bzl", "MPIEXEC")
load("//tools/build:defs.bzl", "tc_library")

# Whoever links this also links an OpenWorld().
tc_library(
    name = "harness",
    srcs = [
        "backend.cc",
        "baselines.cc",
        "measure.cc",
        "nccl_flat.cc",
        "report.cc",
        "timing.cc",
        "transport_flat.cc",
        "with_mpi.cc" if MPIEXEC else "without_mpi.cc",
    ],
    hdrs = glob(["*.h"]),
    visibility = ["//bench:__pkg__"],
    deps = [
        "//backends:process_world",
        "//backends:world_api",
        "//backends/host",
        "//backends/nccl:backend",
        "//backends/shm",
        "//bench/workloads",
        "//core",
        "//core/backend",
        "//core/base",
        "//core/runtime",
        "//sim:sim_world",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@abseil-cpp//absl/types:span",
        "@google_benchmark//:benchmark",
    ] + ([
        "//backends/mpi:mpi_world",
        "//backends/mpi:transport",
        "@local_mpi//:mpi",
    ] if MPIEXEC else []),
)

# Takes the place of the harness's MPI part, in a program for machines that have no MPI.
tc_library(
    name = "without_mpi",
    srcs = ["without_mpi.cc"],
    linkopts = ["-Wl,--as-needed"],
    target_compatible_with = ["@platforms//os:linux"],
    visibility = ["//bench:__pkg__"],
    deps = [
        ":harness",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ],
    alwayslink = True,
)
