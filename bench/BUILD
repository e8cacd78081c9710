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
    implementation_deps = [
        "//bench/harness",
        "//bench/workloads",
        "//core/base",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//backends:world_api",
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
    "--sweep=broadcast,mean,all_gather,reshard",
    "--scaling=broadcast,mean,all_gather,reshard",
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
        (
            "smoke_sim_test",
            "//sim:world",
            ["--ranks=1,3"],
        ),
        (
            "smoke_shared_heads_test",
            "//sim:world",
            [
                "--ranks=9,16",
                "--workloads=qkv",
                "--sweep=",
                "--scaling=",
            ],
        ),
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
    name = "overlap",
    srcs = ["overlap.cc"],
    deps = [
        "//backends",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings:str_format",
        "@abseil-cpp//absl/time",
    ],
)

tc_binary(
    name = "first_broadcast",
    srcs = ["first_broadcast.cc"],
    deps = [
        "//backends",
        "//core",
        "//core/base",
        "//tools/safetensors",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings:str_format",
    ],
)

tc_binary(
    name = "modelled",
    srcs = ["modelled.cc"],
    deps = [
        "//bench/harness",
        "//bench/workloads",
        "//core",
        "//core/base",
        "//core/protocol",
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

tc_binary(
    name = "large_transfers",
    deps = [":large_transfers_main"],
)

tc_library(
    name = "large_transfers_main",
    srcs = ["large_transfers.cc"],
    deps = [
        "//core",
        "//core/base",
        "//sim:launch",
        "@abseil-cpp//absl/flags:flag",
        "@abseil-cpp//absl/flags:parse",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
    ],
)

# The program checks the bytes that each server receives.
tc_test(
    name = "large_transfers_test",
    args = [
        "--leaves=30",
        "--layers=1",
    ],
    main = False,
    tags = ["nosan"],
    deps = [":large_transfers_main"],
)

tc_binary(
    name = "planning",
    deps = [":planning_main"],
)

tc_library(
    name = "planning_main",
    srcs = ["planning.cc"],
    deps = [
        "//core",
        "//core/base",
        "//core/layout",
        "//core/plan",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@google_benchmark//:benchmark",
    ],
)

# The program checks the bytes that each plan receives.
tc_test(
    name = "planning_test",
    args = ["--benchmark_min_time=1x"],
    main = False,
    tags = ["nosan"],
    deps = [":planning_main"],
)

tc_binary(
    name = "collectives_on_gpu",
    visibility = ["//tools/bundle:__pkg__"],
    deps = [
        ":collectives_main",
        "//backends/nccl:world",
        "//bench/harness:without_mpi",
    ],
)

tc_binary(
    name = "gpu_kernels",
    visibility = ["//tools/bundle:__pkg__"],
    deps = [
        ":gpu_kernels_main",
        "//backends/nccl:world",
    ],
)

tc_library(
    name = "gpu_kernels_main",
    srcs = ["gpu_kernels.cc"],
    deps = [
        "//backends:world_api",
        "//backends/nccl:backend",
        "//core/base",
        "//core/plan",
        "@abseil-cpp//absl/functional:function_ref",
        "@google_benchmark//:benchmark",
    ],
)

# The programs of the GPU bundle, on the stand-in. Their times mean nothing there.
[
    tc_test(
        name = name,
        args = args,
        main = False,
        tags = ["nosan"],
        deps = [
            main,
            "//backends/nccl/stand_in:world",
        ],
    )
    for name, main, args in [
        (
            "smoke_stand_in_test",
            ":collectives_main",
            _SMOKE + ["--ranks=3"],
        ),
        ("gpu_kernels_test", ":gpu_kernels_main", []),
    ]
]
