# All that needs the CUDA Toolkit. It is skipped where there is none.

load("//tools/build:defs.bzl", "tc_binary", "tc_library", "tc_test")
load("//tools/cuda:defs.bzl", "cuda_object")

tc_library(
    name = "cuda",
    srcs = [
        "runtime.cc",
        ":kernels",
    ],
    visibility = ["//backends/nccl:__pkg__"],
    deps = [
        ":kernels_header",
        ":nccl_library",
        "//backends/nccl:vendor",
        "//core/base",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@local_cuda//:cuda",
    ],
    # The backend needs its LinkedVendor(), but does not depend on it.
    alwayslink = True,
)

tc_library(
    name = "nccl_library",
    srcs = ["nccl_library.cc"],
    hdrs = ["nccl_library.h"],
    deps = [
        "//backends/nccl:vendor",
        "//core/base",
        "@abseil-cpp//absl/strings",
        "@local_cuda//:cuda",
    ],
)

tc_library(
    name = "kernels_header",
    hdrs = ["kernels.h"],
    deps = ["//backends/nccl/kernels:table"],
)

cuda_object(
    name = "kernels",
    src = "kernels.cu",
    ptx = "kernels.ptx",
    report = "kernels.report",
    deps = [
        ":kernels_header",
        "//backends/nccl/kernels:bodies",
    ],
)

tc_binary(
    name = "graph_example",
    srcs = ["graph_example.cc"],
    deps = [
        "//backends/nccl",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@local_cuda//:cuda",
    ],
)

tc_binary(
    name = "libfake_nccl.so",
    testonly = True,
    srcs = ["fake_libnccl.cc"],
    linkopts = ["-Wl,-soname,libnccl.so.2"],
    linkshared = True,
    deps = [
        ":fake_libnccl_header",
        "@local_cuda//:cuda",
    ],
)

tc_library(
    name = "fake_libnccl_header",
    testonly = True,
    hdrs = ["fake_libnccl.h"],
)

tc_test(
    name = "cuda_test",
    srcs = ["cuda_test.cc"],
    data = [
        ":kernels.ptx",
        ":kernels.report",
        ":libfake_nccl.so",
    ],
    # It would run nvcc again, for code that a sanitizer cannot see.
    tags = ["nosan"],
    deps = [
        ":fake_libnccl_header",
        ":nccl_library",
        "//backends:world_api",
        "//backends/nccl",
        "//backends/nccl:test_util",
        "//backends/nccl:world",
        "@abseil-cpp//absl/strings",
        "@local_cuda//:cuda",
    ],
)
