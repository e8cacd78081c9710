load("//tools/build:defs.bzl", "tc_binary", "tc_test")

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
        "//core/base",
        "//tools/safetensors",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@xxhash",
    ],
)

tc_test(
    name = "examples_test",
    srcs = ["examples_test.cc"],
    data = [
        ":broadcast_checkpoint",
        ":quickstart",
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
