load("//tools/build:defs.bzl", "tc_library", "tc_test")

package(default_testonly = True)

# The tests below depend on this, and so are skipped on other systems.
tc_library(
    name = "job",
    hdrs = ["job.h"],
    target_compatible_with = ["@platforms//os:linux"],
    visibility = ["//tests/programs:__pkg__"],
    deps = ["@abseil-cpp//absl/strings"],
)

tc_test(
    name = "endpoint_test",
    srcs = ["endpoint_test.cc"],
    deps = [
        ":job",
        "//backends/shm:channel",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/time",
    ],
)

tc_test(
    name = "meeting_test",
    srcs = ["meeting_test.cc"],
    deps = [
        ":job",
        "//backends/shm",
        "//backends/shm:channel",
        "//core",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/time",
    ],
)

tc_test(
    name = "process_test",
    srcs = ["process_test.cc"],
    tags = ["notsan"],
    deps = [
        ":job",
        "//backends/shm",
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/time",
    ],
)

# On up to 8 threads. --config=shm runs //tests:conformance_test on processes.
tc_test(
    name = "conformance_test",
    size = "medium",
    srcs = ["world.cc"],
    args = ["--first_seed=5000"] + select({
        "//tests:optimised": ["--seeds=4"],
        "//conditions:default": ["--gtest_filter=Random.On3:Reshard.On2:Reduce.On2:Closing.*"],
    }),
    main = False,
    deps = [
        ":job",
        "//backends:world_api",
        "//backends/shm",
        "//tests:thread_world",
        "//tests/conformance:suite",
        "@abseil-cpp//absl/status:statusor",
    ],
)
