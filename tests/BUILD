load("//tools/build:defs.bzl", "tc_library", "tc_test")

# Sanitizer builds are not, and run less of the slowest tests.
config_setting(
    name = "optimised",
    values = {"compilation_mode": "opt"},
    visibility = ["//:__subpackages__"],
)

# The suite on the backend that --//:backend chose.
tc_test(
    name = "conformance_test",
    size = "medium",
    args = select({
        ":optimised": [],
        "//conditions:default": ["--gtest_filter=-Cost.On2:Cost.On4:Cost.On7:Cost.On8"],
    }),
    main = False,
    deps = [
        "//backends",
        "//tests/conformance:suite",
    ],
)

tc_library(
    name = "variant_world",
    testonly = True,
    srcs = ["variant_world.cc"],
    deps = [
        "//backends:world_api",
        "//sim",
        "@abseil-cpp//absl/status",
    ],
)

# The suite on simulators that get the plans of other transports. Limits, errors and closing do not
# depend on plans. Each draws its own seeds.
[
    tc_test(
        name = "conformance_%s_test" % variant,
        size = "medium",
        args = [
            "--first_seed=%d" % (1000 * (index + 1)),
        ] + select({
            ":optimised": ["--gtest_filter=-Limits.*:Closing.*:*Errors.*"],
            "//conditions:default": ["--gtest_filter=Random.On3:Reduce.On3:Reshard.On3"],
        }),
        env = {"TREECOMM_TEST_VARIANT": variant},
        main = False,
        deps = [
            ":variant_world",
            "//tests/conformance:suite",
        ],
    )
    for index, variant in enumerate([
        "packed",
        "direct",
        "nodes",
    ])
]

tc_library(
    name = "thread_world",
    testonly = True,
    srcs = ["thread_world.cc"],
    hdrs = ["thread_world.h"],
    visibility = ["//backends:__subpackages__"],
    deps = [
        "//backends:world_api",
        "//backends/host",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)

tc_library(
    name = "heap",
    testonly = True,
    srcs = ["heap.cc"],
    hdrs = ["heap.h"],
    alwayslink = True,
)

tc_test(
    name = "allocation_test",
    size = "medium",
    srcs = ["allocation_test.cc"],
    copts = ["-O1"],
    # It replaces operator new, as sanitizers do.
    tags = ["nosan"],
    deps = [
        ":heap",
        "//backends/host",
        "//core",
        "//core/base",
        "//core/runtime",
        "//sim",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/strings",
    ],
)

tc_test(
    name = "bounds_test",
    srcs = ["bounds_test.cc"],
    deps = [
        "//backends/host",
        "//core",
        "//core/base",
        "//sim",
        "//sim:test_util",
    ],
)

# Too large to run by default. It runs on the backend that --//:backend chose.
tc_test(
    name = "huge_tensor_test",
    size = "large",
    srcs = ["huge_tensor_test.cc"],
    main = False,
    tags = [
        "manual",
        "nosan",
    ],
    deps = [
        "//backends",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)

tc_test(
    name = "api_test",
    srcs = ["api_test.cc"],
    copts = ["-O0"],
    deps = [
        "//backends:world_api",
        "//backends/host",
        "//backends/shm",
        "//core",
        "//sim",
        "//sim:world",
        "@abseil-cpp//absl/strings",
    ],
)
