load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "plan",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:after_plan"],
    deps = [
        "//core/backend",
        "//core/base",
        "//core/layout",
        "//core/tensor",
        "@abseil-cpp//absl/container:flat_hash_map",
        "@abseil-cpp//absl/container:node_hash_map",
        "@abseil-cpp//absl/types:span",
    ],
)
