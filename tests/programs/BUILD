load("//tools/build:defs.bzl", "tc_library", "tc_test")

tc_library(
    name = "programs",
    testonly = True,
    srcs = [
        "program.cc",
        "run.cc",
    ],
    hdrs = [
        "program.h",
        "run.h",
    ],
    copts = ["-O1"],
    deps = [
        "//core",
        "//core/base",
        "//sim",
        "//tests/model",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)

tc_test(
    name = "programs_test",
    size = "medium",
    srcs = ["programs_test.cc"],
    args = select({
        "//tests:optimised": [],
        "//conditions:default": ["--seeds=200"],
    }),
    main = False,
    deps = [
        ":programs",
        "//core/base",
        "//tests/model",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@googletest//:gtest",
    ],
)
