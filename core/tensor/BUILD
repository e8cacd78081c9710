load("//tools/build:defs.bzl", "tc_library", "tc_test")

filegroup(
    name = "public_headers",
    srcs = [
        "dlpack.h",
        "dtype.h",
        "location.h",
        "reduce_op.h",
        "shape.h",
        "tensor.h",
    ],
    visibility = ["//core:__pkg__"],
)

tc_library(
    name = "tensor",
    srcs = [
        "coverage.cc",
        "dlpack.cc",
        "dtype.cc",
        "overlap.cc",
        "shape.cc",
        "tensor.cc",
    ],
    hdrs = [
        "coverage.h",
        "dlpack.h",
        "dtype.h",
        "formats.h",
        "location.h",
        "overlap.h",
        "reduce_op.h",
        "shape.h",
        "tensor.h",
        "tensor_access.h",
    ],
    visibility = ["//core:after_tensor"],
    deps = [
        "//core/base",
        "@abseil-cpp//absl/container:inlined_vector",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
        "@dlpack",
    ],
)

tc_test(
    name = "tensor_test",
    srcs = ["tensor_test.cc"],
    deps = [
        ":tensor",
    ],
)
