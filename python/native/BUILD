load("//tools/build:defs.bzl", "tc_library")
load("//tools/python:defs.bzl", "shared_library")

package(default_visibility = [
    "//python/tests:__pkg__",
    "//tools/bundle:__pkg__",
])

exports_files([
    "exports.lds",
    "nccl_plugin.cc",
])

tc_library(
    name = "plugin",
    hdrs = ["plugin.h"],
    deps = [
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_library(
    name = "binding",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_plugin.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["plugin.h"],
    ),
    copts = [
        "-fexceptions",
        "-fvisibility=hidden",
        "-fno-strict-aliasing",  # As CPython's macros need.
    ],
    deps = [
        ":plugin",
        "//backends/gloo",
        "//backends/host",
        "//core",
        "//core/layout",
        "//explain",
        "//explain:notation",
        "//sim",
        "//tools/explain:command",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/functional:any_invocable",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
        "@dlpack",
        "@local_python//:nanobind",
        "@local_python//:numpy",
    ],
    alwayslink = True,
)

shared_library(
    name = "_core.so",
    exports = "exports.lds",
    deps = [":binding"],
)

shared_library(
    name = "libtreecomm_mpi.so",
    srcs = ["mpi_plugin.cc"],
    exports = "exports.lds",
    deps = [
        ":plugin",
        "//backends/mpi",
        "@local_mpi//:mpi",
    ],
)

shared_library(
    name = "libtreecomm_nccl.so",
    srcs = ["nccl_plugin.cc"],
    exports = "exports.lds",
    deps = [
        ":plugin",
        "//backends/nccl",
    ],
)
