load("//tools/build:defs.bzl", "tc_binary")

tc_binary(
    name = "kernels",
    srcs = ["kernels.cc"],
    deps = [
        "//backends/host",
        "@abseil-cpp//absl/strings",
        "@google_benchmark//:benchmark",
    ],
)
