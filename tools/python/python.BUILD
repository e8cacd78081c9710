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

# Only headers: NumPy hands over its functions when it is imported.
cc_library(
    name = "numpy",
    hdrs = glob(["numpy/**/*.h"]),
    defines = [
        "NPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION",
        # The first version for Python 3.10. It and all later ones work.
        "NPY_TARGET_VERSION=NPY_1_21_API_VERSION",
    ],
    includes = ["numpy"],
    visibility = ["//visibility:public"],
    deps = [":nanobind"],
)
