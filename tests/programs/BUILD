load("//tools/build:defs.bzl", "tc_library", "tc_test")

package(default_testonly = True)

tc_library(
    name = "programs",
    srcs = [
        "log.cc",
        "player.cc",
        "program.cc",
    ],
    hdrs = [
        "log.h",
        "player.h",
        "program.h",
    ],
    copts = ["-O1"],
    deps = [
        "//core",
        "//core/base",
        "//sim",
        "//tests/model",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)

tc_library(
    name = "on_simulator",
    srcs = ["on_simulator.cc"],
    hdrs = ["on_simulator.h"],
    copts = ["-O1"],
    deps = [
        ":programs",
        "//core/base",
        "//sim",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
    ],
)

tc_library(
    name = "on_processes",
    srcs = [
        "journal.cc",
        "on_processes.cc",
    ],
    hdrs = [
        "journal.h",
        "on_processes.h",
    ],
    copts = ["-O1"],
    deps = [
        ":programs",
        "//backends/shm",
        "//backends/shm/tests:job",
        "//core/base",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
    ],
)

tc_library(
    name = "sweep",
    srcs = ["sweep.cc"],
    hdrs = [
        "sweep.h",
        "test_util.h",
    ],
    copts = ["-O1"],
    deps = [
        ":programs",
        "//tests/model",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@googletest//:gtest",
    ],
)

tc_test(
    name = "programs_test",
    size = "medium",
    srcs = ["programs_test.cc"],
    args = select({
        "//tests:optimised": [],
        "//conditions:default": ["--seeds=200"],
    }),
    main = False,
    deps = [
        ":on_simulator",
        ":programs",
        ":sweep",
        "//core/base",
        "//tests/model",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/time",
        "@googletest//:gtest",
    ],
)

tc_test(
    name = "processes_test",
    size = "medium",
    srcs = ["processes_test.cc"],
    args = select({
        "//tests:optimised": [],
        "//conditions:default": ["--seeds=20"],
    }),
    main = False,
    tags = ["notsan"],
    deps = [
        ":on_processes",
        ":programs",
        ":sweep",
        "//core/base",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/time",
        "@googletest//:gtest",
    ],
)
