load("//tools/build:defs.bzl", "tc_library")

filegroup(
    name = "public_headers",
    srcs = [
        "stats.h",
        "trace.h",
    ],
    visibility = ["//core:__pkg__"],
)

tc_library(
    name = "call",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:after_call"],
    deps = [
        "//core/backend",
        "//core/base",
        "//core/plan",
        "@abseil-cpp//absl/base:core_headers",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/types:span",
    ],
)
