load("//tools/build:defs.bzl", "tc_library", "tc_test")

tc_library(
    name = "sim",
    srcs = ["simulator.cc"],
    hdrs = [
        "options.h",
        "simulator.h",
    ],
    implementation_deps = [
        ":launch",
        "//core/base",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":cost_model",
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)

tc_library(
    name = "cost_model",
    srcs = ["cost_model.cc"],
    hdrs = ["cost_model.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

# Defines OpenWorld().
tc_library(
    name = "world",
    srcs = ["world.cc"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":sim_world",
        "//backends:world_api",
    ],
)

tc_library(
    name = "sim_world",
    hdrs = ["sim_world.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":sim",
        "//backends:world_api",
    ],
)

# Bare transports on threads.
tc_library(
    name = "launch",
    srcs = [
        "hollow_device.cc",
        "launch.cc",
    ],
    hdrs = [
        "hollow_device.h",
        "launch.h",
    ],
    # It catches what a rank throws, whatever the consumer's flags.
    copts = ["-fexceptions"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":instruments",
        ":transport",
        "//backends/host",
        "//backends/host:system",
        "//core/backend",
        "//core/base",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:cord",
    ],
)

tc_library(
    name = "instruments",
    srcs = [
        "fault_injector.cc",
        "instrumented.cc",
    ],
    hdrs = [
        "fault_injector.h",
        "instrumented.h",
        "options.h",
    ],
    visibility = ["//explain:__pkg__"],
    deps = [
        ":cost_model",
        ":transport",
        "//core/backend",
        "//core/base",
        "//core/runtime",
        "//core/tensor",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)

tc_library(
    name = "transport",
    srcs = [
        "batch.cc",
        "cluster.cc",
        "diagnosis.cc",
        "free_scheduler.cc",
        "group.cc",
        "seeded_scheduler.cc",
        "system.cc",
        "thread_transport.cc",
        "worker.cc",
    ],
    hdrs = [
        "batch.h",
        "cluster.h",
        "diagnosis.h",
        "group.h",
        "random.h",
        "rank_state.h",
        "scheduler.h",
        "system.h",
        "thread_transport.h",
        "worker.h",
    ],
    # It catches a failure to start a thread, whatever the consumer's flags.
    copts = ["-fexceptions"],
    linkopts = ["-pthread"],
    deps = [
        "//backends/host:kernels",
        "//backends/host:system",
        "//core/backend",
        "//core/base",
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
    visibility = ["//:__subpackages__"],
    deps = [
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest",
    ],
)

tc_test(
    name = "transport_test",
    srcs = ["transport_test.cc"],
    deps = [
        ":launch",
        ":test_util",
        "//core/base",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/time",
    ],
)

tc_test(
    name = "simulator_test",
    srcs = ["simulator_test.cc"],
    deps = [
        ":sim",
        ":test_util",
        ":world",
        "//backends:world_api",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/time",
    ],
)

tc_test(
    name = "cost_model_test",
    srcs = ["cost_model_test.cc"],
    deps = [
        ":cost_model",
        ":sim",
        ":test_util",
        "//core",
        "@abseil-cpp//absl/time",
    ],
)

tc_test(
    name = "scale_test",
    srcs = ["scale_test.cc"],
    deps = [
        ":sim",
        ":test_util",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/base:config",
        "@abseil-cpp//absl/strings",
    ],
)

tc_test(
    name = "faulty_programs_test",
    srcs = ["faulty_programs_test.cc"],
    deps = [
        ":sim",
        ":test_util",
        "//core",
        "//core/base",
    ],
)

tc_test(
    name = "docs_test",
    srcs = ["docs_test.cc"],
    deps = [
        ":sim",
        ":test_util",
        "//core",
        "@abseil-cpp//absl/synchronization",
    ],
)

tc_test(
    name = "worker_test",
    srcs = ["worker_test.cc"],
    deps = [
        ":sim",
        ":test_util",
        "//core",
        "//core/base",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)
