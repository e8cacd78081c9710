load("//tools/python:defs.bzl", "shared_library")

shared_library(
    name = "libnccl_stand_in.so",
    testonly = True,
    srcs = [
        "nccl_stand_in.cc",
        "//python/native:nccl_plugin.cc",
    ],
    exports = "//python/native:exports.lds",
    deps = [
        "//backends/nccl:api",
        "//backends/nccl:vendor",
        "//backends/nccl/stand_in",
        "//python/native:plugin",
    ],
)
