load("//tools/build:defs.bzl", "tc_library", "tc_test")

tc_library(
    name = "safetensors",
    srcs = [
        "checkpoint.cc",
        "file.cc",
        "header.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "file.h",
        "header.h",
    ],
    visibility = ["//:__subpackages__"],
    deps = [
        "//core/base",
        "//core/tensor",
        "//core/tree",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@nlohmann_json//:json",
    ],
)

tc_library(
    name = "test_file",
    testonly = True,
    hdrs = ["test_file.h"],
    visibility = ["//:__subpackages__"],
    deps = ["@googletest//:gtest"],
)

tc_test(
    name = "safetensors_test",
    srcs = ["safetensors_test.cc"],
    deps = [
        ":safetensors",
        ":test_file",
        "@abseil-cpp//absl/strings",
    ],
)
