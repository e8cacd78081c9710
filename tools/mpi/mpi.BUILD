load("@rules_cc//cc:defs.bzl", "cc_library")
load(":config.bzl", "LINKOPTS")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "mpi",
    hdrs = glob(
        ["include/*.h"],
        allow_empty = True,
    ),
    defines = [
        "MPICH_SKIP_MPICXX",
        "OMPI_SKIP_MPICXX",
    ],
    includes = ["include"],
    linkopts = LINKOPTS,
)

# Empty, as the backend is not left out.
filegroup(name = "left_out")
