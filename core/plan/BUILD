load("//tools/build:defs.bzl", "tc_library", "tc_test")

tc_library(
    name = "plan",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "*_test.cc",
            "test_interpreter.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["test_interpreter.h"],
    ),
    visibility = ["//core:after_plan"],
    deps = [
        "//core/backend",
        "//core/base",
        "//core/layout",
        "//core/tensor",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_library(
    name = "test_interpreter",
    testonly = True,
    srcs = ["test_interpreter.cc"],
    hdrs = ["test_interpreter.h"],
    deps = [
        ":plan",
        "//core/base",
        "//core/tensor",
        "//tests/model:random",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_test(
    name = "plan_test",
    srcs = glob(["*_test.cc"]),
    # In every configuration: quick to compile, and quick enough under a sanitizer.
    copts = ["-O1"],
    tags = ["notsan"],
    deps = [
        ":plan",
        ":test_interpreter",
        "//core/base",
        "//core/layout",
        "//tests/model:random",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)
