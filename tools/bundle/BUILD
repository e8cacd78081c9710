load("//tools/build:defs.bzl", "tc_binary")

# In the archive's bin/, by name.
_PROGRAMS = {
    "collectives": "//bench:collectives_on_gpu",
    "conformance": "//backends/nccl:conformance_on_gpu",
    "gpu_info": ":gpu_info",
    "gpu_kernels": "//bench:gpu_kernels",
    "gpu_test": "//backends/nccl:gpu_test_on_gpu",
}

tc_binary(
    name = "gpu_info",
    srcs = ["gpu_info.cc"],
    deps = [
        "//backends/nccl",
        "//backends/nccl:backend",
    ],
)

genrule(
    name = "archive",
    testonly = True,
    srcs = ["run"] + _PROGRAMS.values(),
    outs = ["treecomm-gpu.tar.gz"],
    cmd = " && ".join([
        "top=$$(mktemp -d)",
        "install -D $(location run) $$top/treecomm-gpu/run",
    ] + [
        "install -D $(location %s) $$top/treecomm-gpu/bin/%s" % (label, name)
        for name, label in _PROGRAMS.items()
    ] + [
        "tar -C $$top --sort=name --mtime=@0 --owner=0 --group=0 -czf $@ treecomm-gpu",
        "rm -r $$top",
    ]),
    visibility = ["//tools:__pkg__"],
)

[
    # buildifier: disable=native-sh-test
    sh_test(
        name = name,
        size = "small",
        srcs = [name + ".sh"],
        args = ["$(location %s)" % subject],
        data = [subject],
        tags = ["nosan"],
        target_compatible_with = ["@platforms//os:linux"],
    )
    for name, subject in {
        "archive_test": ":archive",
        "run_test": "run",
    }.items()
]
