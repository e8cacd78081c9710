load("//tools/build:defs.bzl", "tc_library", "tc_test")

tc_library(
    name = "protocol",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:after_protocol"],
    deps = [
        "//core/base",
        "//core/call",
        "//core/plan",
        "//core/tensor",
        "//core/tree",
        "@abseil-cpp//absl/container:flat_hash_map",
        "@abseil-cpp//absl/container:inlined_vector",
        "@abseil-cpp//absl/container:node_hash_map",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_test(
    name = "protocol_test",
    srcs = [
        "agreement_test.cc",
        "slot_test.cc",
    ],
    deps = [
        ":protocol",
        "//core/base",
        "//core/tree",
        "//sim:launch",
        "//sim:test_util",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
    ],
)
