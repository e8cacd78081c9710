load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "core",
    hdrs = ["treecomm.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//core/backend",
        "//core/base",
        "//core/layout",
        "//core/ops",
        "//core/runtime",
        "//core/tensor",
        "//core/tree",
    ],
)

# Each folder of core is visible to the layers that follow it, and to the rest of the project.
_LAYERS = [
    "base",
    "tensor",
    "backend",
    "tree",
    "layout",
    "plan",
    "runtime",
    "ops",
]

package_group(
    name = "outside",
    packages = [
        "-//core/...",
        "//...",
    ],
)

[
    package_group(
        name = "after_" + layer,
        includes = [":outside"],
        packages = ["//core"] + ["//core/" + later for later in _LAYERS[index + 1:]],
    )
    for index, layer in enumerate(_LAYERS)
]
