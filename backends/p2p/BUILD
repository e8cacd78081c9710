load("//tools/build:defs.bzl", "tc_library", "tc_test")

tc_library(
    name = "p2p",
    srcs = [
        "closing.cc",
        "node_list.cc",
        "schedule.cc",
        "slot_exchange.cc",
        "transport.cc",
    ],
    hdrs = [
        "channel.h",
        "closing.h",
        "node_list.h",
        "schedule.h",
        "slot_exchange.h",
        "transport.h",
        "tuning.h",
    ],
    visibility = ["//backends:__subpackages__"],
    deps = [
        "//backends/host:system",
        "//backends/host:thread_worker",
        "//core/backend",
        "//core/base",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/debugging:leak_check",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:cord",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_test(
    name = "schedule_test",
    srcs = ["schedule_test.cc"],
    deps = [
        ":p2p",
        "//core/backend",
        "@abseil-cpp//absl/status",
    ],
)
