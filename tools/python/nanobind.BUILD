load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "nanobind",
    srcs = ["nanobind/src/nb_combined.cpp"],
    hdrs = glob([
        "python/**/*.h",
        "nanobind/include/**/*.h",
    ]),
    copts = [
        "-fexceptions",
        "-fno-strict-aliasing",
        "-fvisibility=hidden",
        "-Os",
    ],
    includes = [
        "nanobind/ext/robin_map/include",
        "nanobind/include",
        "python",
    ],
    linkstatic = True,
    textual_hdrs = glob([
        "nanobind/src/*",
        "nanobind/ext/**/*.h",
    ]),
    visibility = ["//visibility:public"],
)
