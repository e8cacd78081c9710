load("//tools/build:defs.bzl", "tc_library", "tc_test")

filegroup(
    name = "public_headers",
    srcs = [
        "interval.h",
        "layout.h",
        "layouts.h",
        "mesh.h",
        "sequence_split.h",
    ],
    visibility = ["//core:__pkg__"],
)

tc_library(
    name = "layout",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:after_layout"],
    deps = [
        "//core/base",
        "//core/tensor",
        "//core/tree",
        "@abseil-cpp//absl/container:flat_hash_map",
        "@abseil-cpp//absl/container:flat_hash_set",
        "@abseil-cpp//absl/container:node_hash_map",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_test(
    name = "layout_test",
    srcs = ["layout_test.cc"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":layout",
        "@abseil-cpp//absl/strings",
    ],
)
