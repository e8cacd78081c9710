load("//tools/build:defs.bzl", "tc_library")

# A dependent can include these headers, and no others of core/.
tc_library(
    name = "core",
    hdrs = [
        "treecomm.h",
        "//core/backend:public_headers",
        "//core/base:public_headers",
        "//core/call:public_headers",
        "//core/layout:public_headers",
        "//core/ops:public_headers",
        "//core/runtime:public_headers",
        "//core/tensor:public_headers",
        "//core/tree:public_headers",
    ],
    implementation_deps = ["//core/ops"],
    visibility = ["//visibility:public"],
    deps = [
        "@abseil-cpp//absl/base:core_headers",
        "@abseil-cpp//absl/container:inlined_vector",
        "@abseil-cpp//absl/functional:any_invocable",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
        "@dlpack",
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
    "call",
    "protocol",
    "exec",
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
