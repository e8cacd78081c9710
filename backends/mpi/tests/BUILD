load("//tools/build:defs.bzl", "tc_binary")
load("//tools/mpi:defs.bzl", "mpi_launcher", "mpi_test")

package(default_testonly = True)

tc_binary(
    name = "transport",
    srcs = ["transport_test.cc"],
    deps = [
        "//backends:launched_process",
        "//backends/mpi:control",
        "//backends/mpi:transport",
        "//backends/p2p",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@googletest//:gtest",
        "@local_mpi//:mpi",
    ],
)

mpi_test(
    name = "transport_test",
    program = ":transport",
    ranks = 5,
    tags = ["notsan"],
)

tc_binary(
    name = "progress",
    srcs = ["progress_test.cc"],
    deps = [
        "//backends/mpi",
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/time",
        "@googletest//:gtest",
        "@local_mpi//:mpi",
    ],
)

mpi_test(
    name = "progress_test",
    program = ":progress",
    tags = ["nosan"],
)

mpi_test(
    name = "progress_few_buffers_test",
    args = ["--few_buffers"],
    program = ":progress",
    ranks = 3,
    tags = ["nosan"],
)

tc_binary(
    name = "threads",
    srcs = ["threads_test.cc"],
    deps = [
        "//backends/mpi:transport",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/time",
        "@googletest//:gtest",
        "@googletest//:gtest_main",
        "@local_mpi//:mpi",
    ],
)

mpi_test(
    name = "threads_test",
    program = ":threads",
    ranks = 3,
    tags = ["nosan"],
)

tc_binary(
    name = "conformance",
    deps = [
        "//backends/mpi:world",
        "//tests/conformance:suite",
    ],
)

[
    mpi_test(
        name = "conformance_%d_test" % ranks,
        # The larger job runs the smaller rank counts too, so it takes other seeds.
        args = ["--first_seed=%d" % (100 * ranks)],
        program = ":conformance",
        ranks = ranks,
        tags = ["nosan"],
    )
    for ranks in [
        2,
        3,
    ]
]

tc_binary(
    name = "conformance_large_job",
    srcs = ["large_job_world.cc"],
    deps = [
        "//backends:world_api",
        "//backends/mpi:mpi_world",
        "//tests/conformance:suite",
        "@abseil-cpp//absl/status:statusor",
    ],
)

mpi_test(
    name = "conformance_large_job_test",
    args = ["--gtest_filter=*On3*"],
    program = ":conformance_large_job",
    ranks = 3,
    tags = ["nosan"],
)

tc_binary(
    name = "lost_rank",
    srcs = ["lost_rank.cc"],
    deps = [
        "//backends:world_api",
        "//backends/mpi",
        "//backends/mpi:world",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/time",
    ],
)

mpi_launcher(
    name = "lost_rank_job",
    program = ":lost_rank",
    ranks = 3,
)

mpi_test(
    name = "lost_rank_test",
    args = [
        "$(rootpath :lost_rank_job)",
        "$(rootpath :lost_rank)",
    ],
    data = [
        ":lost_rank",
        ":lost_rank_job",
    ],
    program = "lost_rank_test.sh",
    tags = ["nosan"],
)
