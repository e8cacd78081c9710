load("//tools/build:defs.bzl", "tc_binary", "tc_library", "tc_test")

# Each parser, and what its target needs.
_TARGETS = {
    "notation": [
        "//core/base",
        "//core/layout",
        "//explain:notation",
    ],
    "safetensors": [
        "//tools/safetensors",
        "//tools/safetensors:test_file",
    ],
    "wire": [
        "//core/base",
        "//core/protocol",
        "//core/tree",
    ],
}

[
    tc_library(
        name = name,
        testonly = True,
        srcs = [name + ".cc"],
        hdrs = ["target.h"],
        deps = deps + [
            "//tests/model:random",
            "@abseil-cpp//absl/status:statusor",
            "@abseil-cpp//absl/strings",
        ],
    )
    for name, deps in _TARGETS.items()
]

# These need --config=fuzz. `run`, beside this file, builds and starts them.
[
    tc_binary(
        name = name + "_fuzzer",
        testonly = True,
        srcs = ["libfuzzer_main.cc"],
        linkopts = ["-fsanitize=fuzzer"],
        local_defines = ["TC_FUZZ_TARGET=k" + name.title()],
        tags = ["manual"],
        deps = [name],
    )
    for name in _TARGETS
]

tc_test(
    name = "parsers_test",
    srcs = ["parsers_test.cc"],
    tags = ["notsan"],
    deps = _TARGETS.keys() + [
        "//core/base",
        "//core/layout",
        "//core/protocol",
        "//core/tree",
        "//explain:notation",
        "//tools/safetensors",
        "//tools/safetensors:test_file",
        "@abseil-cpp//absl/base:config",
        "@abseil-cpp//absl/strings",
    ],
)
