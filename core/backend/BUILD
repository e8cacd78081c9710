load("//tools/build:defs.bzl", "tc_library", "tc_test")

filegroup(
    name = "public_headers",
    srcs = glob(["*.h"]),
    visibility = ["//core:__pkg__"],
)

tc_library(
    name = "backend",
    srcs = [
        "call_info.cc",
        "copy_batch.cc",
    ],
    hdrs = [
        "call_info.h",
        "copy_batch.h",
        "device.h",
        "reduce_batch.h",
        "transport.h",
        "worker.h",
    ],
    visibility = ["//core:after_backend"],
    deps = [
        "//core/tensor",
        "@abseil-cpp//absl/functional:any_invocable",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_test(
    name = "backend_test",
    srcs = ["backend_test.cc"],
    deps = [
        ":backend",
    ],
)
