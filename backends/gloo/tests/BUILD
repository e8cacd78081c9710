load("//tools/build:defs.bzl", "tc_library", "tc_test")

package(default_testonly = True)

tc_library(
    name = "stand_in",
    srcs = ["stand_in.cc"],
    hdrs = ["stand_in.h"],
    deps = [
        "//backends/gloo",
        "//core/backend",
        "//core/base",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/time",
    ],
)

tc_test(
    name = "transport_test",
    srcs = ["transport_test.cc"],
    deps = [
        ":stand_in",
        "//backends/gloo",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/time",
    ],
)

tc_library(
    name = "world",
    srcs = ["world.cc"],
    deps = [
        ":stand_in",
        "//backends:world_api",
        "//backends/gloo",
        "//tests:thread_world",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tc_test(
    name = "conformance_test",
    size = "medium",
    args = ["--seeds=3"],
    main = False,
    tags = ["nosan"],
    deps = [
        ":world",
        "//tests/conformance:suite",
    ],
)

# Shared memory within machines, and Gloo between them.
tc_test(
    name = "conformance_mixed_test",
    size = "medium",
    args = ["--seeds=2"] + select({
        "//tests:optimised": ["--gtest_filter=-*On1*:*On2*"],
        "//conditions:default": ["--gtest_filter=Random.On4:Closing.*On4:Async.*On3"],
    }),
    env = {"TREECOMM_TEST_MACHINES": "1"},
    main = False,
    target_compatible_with = ["@platforms//os:linux"],
    deps = [
        ":world",
        "//tests/conformance:suite",
    ],
)
