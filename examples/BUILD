load("//tools/build:defs.bzl", "tc_binary", "tc_library", "tc_test")

tc_binary(
    name = "quickstart",
    srcs = ["quickstart.cc"],
    deps = [
        "//backends",
        "//core",
        "@abseil-cpp//absl/strings",
    ],
)

tc_binary(
    name = "broadcast_checkpoint",
    srcs = ["broadcast_checkpoint.cc"],
    deps = [
        "//backends",
        "//core",
        "//tools/safetensors",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@xxhash",
    ],
)

tc_library(
    name = "support",
    srcs = ["support.cc"],
    hdrs = ["support.h"],
    deps = [
        "//backends",
        "//core",
    ],
)

[
    tc_binary(
        name = name,
        srcs = [name + ".cc"],
        deps = [
            ":support",
            "//core",
        ],
    )
    for name in [
        "sharded_matmul",
        "ulysses_attention",
        "weight_sync",
    ]
]

tc_test(
    name = "examples_test",
    srcs = ["examples_test.cc"],
    data = [
        ":broadcast_checkpoint",
        ":quickstart",
        ":sharded_matmul",
        ":ulysses_attention",
        ":weight_sync",
    ],
    # Other backends need a launcher or several GPUs.
    target_compatible_with = select({
        "//:backend_is_sim": [],
        "//conditions:default": ["@platforms//:incompatible"],
    }),
    deps = [
        "//tools/safetensors:test_file",
        "@abseil-cpp//absl/strings",
    ],
)
