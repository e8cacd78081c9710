load("//tools/build:defs.bzl", "tc_library", "tc_test")

filegroup(
    name = "public_headers",
    srcs = [
        "async.h",
        "communicator.h",
        "options.h",
        "prepared.h",
        "stats.h",
        "trace.h",
    ],
    visibility = ["//core:__pkg__"],
)

tc_library(
    name = "runtime",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:after_runtime"],
    deps = [
        "//core/backend",
        "//core/base",
        "//core/call",
        "//core/exec",
        "//core/plan",
        "//core/protocol",
        "//core/tree",
        "@abseil-cpp//absl/functional:any_invocable",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_test(
    name = "closing_test",
    srcs = ["closing_test.cc"],
    deps = [
        "//backends/host",
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)
