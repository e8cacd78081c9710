load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "element",
    hdrs = ["element.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        "//core/backend",
        "//core/tensor",
    ],
)
