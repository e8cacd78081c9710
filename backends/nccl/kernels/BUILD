load("//tools/build:defs.bzl", "tc_library")

package(default_visibility = ["//backends/nccl:__subpackages__"])

tc_library(
    name = "table",
    hdrs = ["table.h"],
    deps = ["//core/backend"],
)

tc_library(
    name = "table_builder",
    srcs = ["table_builder.cc"],
    hdrs = ["table_builder.h"],
    deps = [
        ":table",
        "//core/backend",
        "@abseil-cpp//absl/container:inlined_vector",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ],
)

# For nvcc and for the stand-in.
tc_library(
    name = "bodies",
    hdrs = [
        "block.h",
        "cast.h",
        "copy.h",
        "reduce.h",
    ],
    deps = [
        ":table",
        "//backends/host:element",
        "//core/backend",
        "//core/tensor",
    ],
)
