load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "main",
    srcs = ["main.cc"],
    deps = [
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@treecomm//core",
        "@treecomm//sim",
    ],
)

# One source, for GPUs and for the stand-in.
[
    cc_binary(
        name = name,
        testonly = name != "on_gpu",
        srcs = ["on_gpu.cc"],
        deps = [
            backend,
            "@com_google_absl//absl/status",
            "@treecomm//core",
        ],
    )
    for name, backend in {
        "on_gpu": "@treecomm//backends/nccl",
        "on_stand_in": "@treecomm//backends/nccl/stand_in",
    }.items()
]

# treecomm's suite and benchmark, as the author of a backend links them.
[
    cc_binary(
        name = name,
        testonly = True,
        deps = [
            program,
            "@treecomm//backends",
        ],
    )
    for name, program in {
        "collectives": "@treecomm//bench:collectives_main",
        "conformance": "@treecomm//tests/conformance:suite",
    }.items()
]
