load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "plan",
    srcs = [
        "reduce_layout.cc",
        "reduce_plan.cc",
        "stream.cc",
    ],
    hdrs = [
        "packing.h",
        "plan.h",
        "reduce_layout.h",
        "reduce_plan.h",
        "stream.h",
    ],
    visibility = ["//core:after_plan"],
    deps = [
        "//core/backend",
        "//core/base",
        "//core/tensor",
        "@abseil-cpp//absl/types:span",
    ],
)
