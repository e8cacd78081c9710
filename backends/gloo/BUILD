load("//tools/build:defs.bzl", "tc_library")

tc_library(
    name = "gloo",
    srcs = [
        "channel.cc",
        "connections.cc",
        "exit_guard.cc",
        "gloo_backend.cc",
        "waiter.cc",
    ],
    hdrs = [
        "channel.h",
        "connections.h",
        "exit_guard.h",
        "gloo_backend.h",
        "gloo_library.h",
        "waiter.h",
    ],
    visibility = [
        "//backends/gloo/tests:__pkg__",
        "//python/native:__pkg__",
    ],
    deps = [
        "//backends/p2p",
        "//backends/shm:channel",
        "//core/backend",
        "//core/base",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@abseil-cpp//absl/types:span",
    ],
)
