load("//tools/build:defs.bzl", "tc_binary", "tc_library", "tc_test")

tc_library(
    name = "notation",
    srcs = [
        "notation.cc",
    ],
    hdrs = [
        "notation.h",
        "scanner.h",
    ],
    visibility = ["//:__subpackages__"],
    deps = [
        "//core/base",
        "//core/layout",
        "//core/tensor",
        "//core/tree",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)

tc_library(
    name = "explain",
    srcs = [
        "explain.cc",
        "rehearsal.cc",
        "report.cc",
    ],
    hdrs = [
        "explain.h",
        "rehearsal.h",
        "report.h",
    ],
    visibility = ["//:__subpackages__"],
    deps = [
        ":notation",
        "//core",
        "//core/base",
        "//core/layout",
        "//sim:cost_model",
        "//sim:instruments",
        "//sim:launch",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_library(
    name = "command",
    srcs = ["command.cc"],
    hdrs = ["command.h"],
    deps = [
        ":explain",
        ":notation",
        "//core/base",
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
    name = "explain_test",
    srcs = [
        "explain_test.cc",
        "notation_test.cc",
    ],
    data = [
        "//docs:explain.md",
        "//docs:explain.svg",
    ],
    deps = [
        ":command",
        ":explain",
        ":notation",
        "//core",
        "//core/base",
        "//core/layout",
        "//sim",
        "//sim:test_util",
        "//tools/safetensors:test_file",
        "@abseil-cpp//absl/strings",
    ],
)
