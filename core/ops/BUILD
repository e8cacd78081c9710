load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "ops",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:after_ops"],
    deps = [
        "//core/backend",
        "//core/base",
        "//core/layout",
        "//core/plan",
        "//core/runtime",
        "//core/tensor",
        "//core/tree",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)
