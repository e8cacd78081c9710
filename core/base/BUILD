load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "base",
    srcs = ["rank_list.cc"],
    hdrs = [
        "limits.h",
        "rank_list.h",
        "status_macros.h",
    ],
    visibility = ["//core:after_base"],
    deps = [
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)
