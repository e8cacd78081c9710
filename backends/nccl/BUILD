load("//tools/build:defs.bzl", "tc_binary", "tc_library", "tc_test")

package(default_visibility = [":__subpackages__"])

# The backend on CUDA and NCCL. It needs the CUDA Toolkit.
tc_library(
    name = "nccl",
    hdrs = [
        "nccl_backend.h",
        "options.h",
    ],
    implementation_deps = ["//backends/nccl/cuda"],
    visibility = ["//visibility:public"],
    deps = [
        ":api",
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/types:span",
    ],
)

# The same without a vendor, for a library whose programs link :nccl and whose tests link
# //backends/nccl/stand_in.
tc_library(
    name = "api",
    hdrs = [
        "nccl_backend.h",
        "options.h",
    ],
    implementation_deps = [":backend"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/types:span",
    ],
)

# OpenWorld(): a launcher's ranks, or else a thread for each GPU.
tc_library(
    name = "world",
    srcs = ["open_world.cc"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":backend",
        ":nccl",
        "//backends:world_api",
        "//core/base",
    ],
)

tc_library(
    name = "vendor",
    hdrs = ["vendor.h"],
    visibility = [
        ":__subpackages__",
        "//python/tests:__pkg__",
    ],
    deps = [
        "//backends/nccl/kernels:table",
        "//core/backend",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_library(
    name = "backend",
    srcs = [
        "gpu_device.cc",
        "gpu_worlds.cc",
        "launcher.cc",
        "nccl_backend.cc",
        "nccl_transport.cc",
        "pending_work.cc",
        "pools.cc",
        "startup.cc",
        "watched_comm.cc",
        "work_queue.cc",
    ],
    hdrs = [
        "gpu_device.h",
        "gpu_worlds.h",
        "launcher.h",
        "nccl_backend.h",
        "nccl_transport.h",
        "options.h",
        "pending_work.h",
        "pools.h",
        "startup.h",
        "watched_comm.h",
        "work_queue.h",
    ],
    linkopts = ["-pthread"],
    visibility = [
        ":__subpackages__",
        "//bench:__subpackages__",
        "//tools/bundle:__pkg__",
    ],
    deps = [
        ":vendor",
        "//backends:launched_process",
        "//backends:world_api",
        "//backends/host:kernels",
        "//backends/nccl/kernels:table_builder",
        "//backends/shm:channel",
        "//core/backend",
        "//core/base",
        "//core/runtime",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/debugging:leak_check",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_library(
    name = "test_util",
    testonly = True,
    hdrs = ["test_util.h"],
    deps = [
        "//core",
        "//core/base",
        "//sim:test_util",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@googletest//:gtest",
    ],
)

tc_test(
    name = "backend_test",
    size = "medium",
    srcs = [
        "backend_test.cc",
        "plans_test.cc",
        "side_stream_test.cc",
        "startup_test.cc",
    ],
    deps = [
        ":backend",
        ":test_util",
        ":vendor",
        "//backends:launched_process",
        "//backends/nccl/stand_in",
        "//core/base",
        "//core/runtime",
        "//sim",
        "//sim:launch",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/time",
    ],
)

tc_library(
    name = "gpu_cases",
    testonly = True,
    srcs = ["gpu_test.cc"],
    deps = [
        ":backend",
        ":test_util",
        "//backends:world_api",
        "//backends/host:kernels",
        "//backends/nccl/kernels:table_builder",
        "//tests/model",
        "//tests/model:random",
        "@abseil-cpp//absl/cleanup",
        "@googletest//:gtest",
    ],
    alwayslink = True,
)

tc_test(
    name = "gpu_test",
    tags = ["notsan"],
    deps = [
        ":gpu_cases",
        "//backends/nccl/stand_in:world",
    ],
)

# The same cases and the conformance suite, for real GPUs.
[
    tc_binary(
        name = name,
        testonly = True,
        visibility = ["//tools/bundle:__pkg__"],
        deps = [":world"] + deps,
    )
    for name, deps in {
        "conformance_on_gpu": ["//tests/conformance:suite"],
        "gpu_test_on_gpu": [
            ":gpu_cases",
            "@googletest//:gtest_main",
        ],
    }.items()
]
