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
        "//backends/p2p",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/time",
    ],
)

tc_test(
    name = "conformance_test",
    size = "medium",
    srcs = ["world.cc"],
    args = ["--seeds=3"],
    main = False,
    tags = ["nosan"],
    deps = [
        ":stand_in",
        "//backends:world_api",
        "//backends/gloo",
        "//backends/host",
        "//core/base",
        "//tests/conformance:suite",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)
