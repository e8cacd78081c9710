# The tests and benchmarks of the NCCL backend, for a node with GPUs and no Bazel.
alias(
    name = "gpu_bundle",
    testonly = True,
    actual = "//tools/bundle:archive",
)

# Shows the plan of a Reshard: docs/explain.md.
alias(
    name = "explain",
    actual = "//tools/explain:main",
    visibility = ["//visibility:public"],
)

filegroup(
    name = "scripts",
    srcs = [
        "bazel",
        "bootstrap/cache.sh",
        "bootstrap/prerequisites.sh",
    ],
    visibility = ["//tools/tests:__pkg__"],
)
