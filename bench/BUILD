load("//tools/build:defs.bzl", "tc_binary", "tc_library", "tc_test")
load("//tools/mpi:defs.bzl", "mpi_test")

tc_binary(
    name = "kernels",
    srcs = ["kernels.cc"],
    deps = [
        "//backends/host",
        "@abseil-cpp//absl/strings",
        "@google_benchmark//:benchmark",
    ],
)

tc_binary(
    name = "collectives",
    deps = [
        ":collectives_main",
        "//backends",
    ],
)

# The program without an OpenWorld().
tc_library(
    name = "collectives_main",
    srcs = ["collectives.cc"],
    visibility = ["//:__subpackages__"],
    deps = [
        "//backends:world_api",
        "//bench/harness",
        "//bench/workloads",
        "//core/base",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
        "@abseil-cpp//absl/flags:usage",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@google_benchmark//:benchmark",
    ],
)

# What bench/instructions runs.
tc_binary(
    name = "count_calls",
    srcs = ["count_calls.cc"],
    deps = [
        "//bench/workloads",
        "//core/base",
        "//sim",
        "@abseil-cpp//absl/base:core_headers",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)

# Every workload and mode, small and once. The program checks each result.
_SMOKE = [
    "--workloads=all",
    "--sweep=broadcast,mean,all_gather",
    "--scaling=broadcast,mean,all_gather",
    "--bytes=4,100K",
    "--leaves=1,10",
    "--shrink=16",
    "--seconds=0",
    "--turns=1",
    "--json=/dev/null",
]

[
    tc_test(
        name = name,
        args = _SMOKE + args,
        main = False,
        tags = ["nosan"],
        deps = [
            ":collectives_main",
            world,
        ],
    )
    for name, world, args in [
        ("smoke_test", "//backends", []),
        ("smoke_sim_test", "//sim:world", ["--ranks=1,3"]),
    ]
]

mpi_test(
    name = "smoke_mpi_test",
    args = _SMOKE + [
        "--backend=mpi",
        "--ranks=1,2,3",
    ],
    program = ":collectives",
    ranks = 3,
    tags = ["nosan"],
)

tc_binary(
    name = "modelled",
    srcs = ["modelled.cc"],
    deps = [
        "//bench/harness",
        "//bench/workloads",
        "//core",
        "//core/base",
        "//core/runtime",
        "//sim:launch",
        "//sim:world",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
    ],
)
