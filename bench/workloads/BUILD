load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "workloads",
    srcs = glob(["*.cc"]),
    hdrs = [
        "values.h",
        "workload.h",
    ],
    visibility = ["//bench:__subpackages__"],
    deps = [
        "//core",
        "//core/base",
        "//core/layout",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)
