load("//tools/build:defs.bzl", "tc_library", "tc_test")

tc_library(
    name = "exec",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:after_exec"],
    deps = [
        "//core/backend",
        "//core/base",
        "//core/call",
        "//core/plan",
        "//core/tensor",
        "//core/tree",
        "@abseil-cpp//absl/container:fixed_array",
        "@abseil-cpp//absl/container:flat_hash_map",
        "@abseil-cpp//absl/container:flat_hash_set",
        "@abseil-cpp//absl/container:inlined_vector",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_test(
    name = "work_test",
    srcs = ["work_test.cc"],
    deps = [
        ":exec",
        "//backends/host",
        "//core/tree",
        "//sim:launch",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
    ],
)
