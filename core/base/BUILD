load("//tools/build:defs.bzl", "tc_library", "tc_test")

filegroup(
    name = "public_headers",
    srcs = [
        "limits.h",
        "status_macros.h",
    ],
    visibility = ["//core:__pkg__"],
)

tc_library(
    name = "base",
    srcs = [
        "fingerprint.cc",
        "rank_list.cc",
    ],
    hdrs = [
        "annotate.h",
        "bytes.h",
        "fingerprint.h",
        "float_mode.h",
        "limits.h",
        "lru_cache.h",
        "mutex.h",
        "rank_list.h",
        "status_macros.h",
    ],
    visibility = ["//core:after_base"],
    deps = [
        "@abseil-cpp//absl/base:config",
        "@abseil-cpp//absl/base:core_headers",
        "@abseil-cpp//absl/container:flat_hash_map",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/synchronization",
        "@abseil-cpp//absl/types:span",
        "@xxhash",
    ],
)

tc_test(
    name = "rank_list_test",
    srcs = ["rank_list_test.cc"],
    deps = [
        ":base",
    ],
)
