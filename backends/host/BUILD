load("//tools/build:defs.bzl", "tc_library", "tc_test")

tc_library(
    name = "host",
    srcs = [
        "host_device.cc",
        "pool.cc",
        "pool.h",
    ],
    hdrs = ["host_device.h"],
    implementation_deps = [
        ":kernels",
        "//core/backend",
        "//core/base",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@abseil-cpp//absl/base:config",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)

tc_library(
    name = "thread_worker",
    srcs = ["thread_worker.cc"],
    hdrs = ["thread_worker.h"],
    # It catches a failure to start its thread, whatever the consumer's flags.
    copts = ["-fexceptions"],
    implementation_deps = [
        ":system",
        "//core/backend",
        "//core/base",
        "@abseil-cpp//absl/debugging:leak_check",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)

tc_library(
    name = "system",
    srcs = ["system.cc"],
    hdrs = ["system.h"],
    linkopts = ["-pthread"],
    visibility = ["//:__subpackages__"],
    deps = [
        "//core/base",
        "@abseil-cpp//absl/status",
    ],
)

tc_library(
    name = "element",
    hdrs = ["element.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        "//core/backend",
        "//core/tensor",
    ],
)

tc_library(
    name = "kernels",
    srcs = [
        "cast.cc",
        "copy.cc",
        "reduce.cc",
    ],
    hdrs = ["kernels.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":element",
        ":vector_loops",
        "//core/backend",
        "//core/base",
        "@highway//:hwy",
    ],
)

tc_library(
    name = "vector_loops",
    srcs = [
        "vector_cast.cc",
        "vector_reduce.cc",
    ],
    hdrs = [
        "vector_cast.h",
        "vector_codecs.inc",
        "vector_reduce.h",
        "vector_targets.h",
    ],
    deps = [
        ":element",
        "//core/backend",
        "//core/tensor",
        "@highway//:hwy",
    ],
)

tc_test(
    name = "host_test",
    srcs = [
        "cast_test.cc",
        "copy_test.cc",
        "host_device_test.cc",
        "reduce_test.cc",
    ],
    deps = [
        ":host",
        ":kernels",
        ":vector_loops",
        "//tests/model",
        "//tests/model:random",
        "@abseil-cpp//absl/base:config",
        "@highway//:hwy",
    ],
)

tc_test(
    name = "thread_worker_test",
    srcs = ["thread_worker_test.cc"],
    deps = [
        ":thread_worker",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/time",
    ],
)
