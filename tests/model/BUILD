load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "model",
    testonly = True,
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["random.h"],
    ),
    # In every configuration: quick to compile, and quick enough under a sanitizer.
    copts = ["-O1"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":random",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_library(
    name = "random",
    testonly = True,
    hdrs = ["random.h"],
    visibility = ["//:__subpackages__"],
)
