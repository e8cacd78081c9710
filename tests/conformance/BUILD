load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "private_headers",
    testonly = True,
    hdrs = [
        "check_call.h",
        "harness.h",
    ],
    deps = [
        "//backends:world_api",
        "//core",
        "//tests/model",
        "//tests/model:random",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@googletest//:gtest",
    ],
)

# The whole suite, with its main(). A backend runs it by linking its own OpenWorld():
#
#   tc_test(name = "conformance_test", main = False, deps = [":world", "//tests/conformance:suite"])
tc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "check_call.cc",
        "harness.cc",
        "main.cc",
    ] + glob(["*_cases.cc"]),
    # Cases are mostly literals, which take far longer to optimise than to run.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    implementation_deps = [
        ":private_headers",
        "//tests/model",
        "//tests/model:random",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//backends:world_api",
        "//core",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@googletest//:gtest",
    ],
    alwayslink = True,
)
