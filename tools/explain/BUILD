load("//tools/build:defs.bzl", "tc_binary", "tc_library", "tc_test")

tc_library(
    name = "command",
    srcs = ["command.cc"],
    hdrs = ["command.h"],
    visibility = ["//python/native:__pkg__"],
    deps = [
        "//core",
        "//core/base",
        "//explain",
        "//explain:notation",
        "//tools/safetensors",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_binary(
    name = "main",
    srcs = ["main.cc"],
    visibility = ["//tools:__pkg__"],
    deps = [":command"],
)

tc_test(
    name = "command_test",
    srcs = ["command_test.cc"],
    data = [
        "//docs:explain.md",
        "//docs:explain.svg",
    ],
    deps = [
        ":command",
        "//sim:test_util",
        "//tools/safetensors:test_file",
        "@abseil-cpp//absl/strings",
    ],
)
