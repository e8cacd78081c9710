load("//tools/build:defs.bzl", "tc_library")

filegroup(
    name = "public_headers",
    srcs = glob(["*.h"]),
    visibility = ["//core:__pkg__"],
)

tc_library(
    name = "ops",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["**/*.h"]),
    visibility = ["//core:after_ops"],
    deps = [
        "//core/base",
        "//core/call",
        "//core/exec",
        "//core/layout",
        "//core/plan",
        "//core/protocol",
        "//core/runtime",
        "//core/tensor",
        "//core/tree",
        "@abseil-cpp//absl/container:flat_hash_map",
        "@abseil-cpp//absl/container:flat_hash_set",
        "@abseil-cpp//absl/container:inlined_vector",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)
