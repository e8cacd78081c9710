load("//tools/build:defs.bzl", "tc_library", "tc_test")

# Parsers of layouts, tensors and sizes.
tc_library(
    name = "notation",
    srcs = [
        "notation.cc",
        "tensor_notation.cc",
    ],
    hdrs = [
        "notation.h",
        "tensor_notation.h",
    ],
    implementation_deps = [
        ":scanner",
        "//core/base",
        "//core/layout",
        "//core/tensor",
        "//core/tree",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)

# The cost of a Reshard: docs/explain.md.
tc_library(
    name = "explain",
    srcs = [
        "explain.cc",
        "report.cc",
    ],
    hdrs = [
        "explain.h",
        "options.h",
        "report.h",
    ],
    implementation_deps = [
        ":dry_run",
        "//core/base",
        "//core/layout",
        "//core/tree",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":notation",
        "//core",
        "//sim:cost_model",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_library(
    name = "options",
    hdrs = ["options.h"],
    deps = [
        "//core",
        "//sim:cost_model",
    ],
)

tc_library(
    name = "dry_run",
    srcs = ["dry_run.cc"],
    hdrs = ["dry_run.h"],
    deps = [
        ":options",
        "//core",
        "//core/base",
        "//sim:instruments",
        "//sim:launch",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_library(
    name = "scanner",
    hdrs = ["scanner.h"],
    deps = [
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)

tc_test(
    name = "explain_test",
    srcs = [
        "explain_test.cc",
        "notation_test.cc",
    ],
    deps = [
        ":explain",
        ":notation",
        "//core",
        "//core/base",
        "//core/layout",
        "//sim",
        "//sim:test_util",
        "@abseil-cpp//absl/strings",
    ],
)
