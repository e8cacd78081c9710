load("@local_python//:config.bzl", "EXTENSION_SUFFIX")
load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/build:defs.bzl", "tc_binary")

# In the archive's bin/, by name.
_PROGRAMS = {
    "collectives": "//bench:collectives_on_gpu",
    "conformance": "//backends/nccl:conformance_on_gpu",
    "gpu_info": ":gpu_info",
    "gpu_kernels": "//bench:gpu_kernels",
    "gpu_test": "//backends/nccl:gpu_test_on_gpu",
}

# In the archive's python/treecomm/, if the build has a Python. Only that version can load it.
_LIBRARIES = {
    "_core" + EXTENSION_SUFFIX: "//python/native:_core.so",
    "libtreecomm_nccl.so": "//python/native:libtreecomm_nccl.so",
} if EXTENSION_SUFFIX else {}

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
    srcs = [
        "check_torch.py",
        "run",
        "//python:sources",
    ] + _PROGRAMS.values() + _LIBRARIES.values(),
    outs = ["treecomm-gpu.tar.gz"],
    cmd = " && ".join([
        "top=$$(mktemp -d)",
        "install -D $(location run) $$top/treecomm-gpu/run",
        "install -m 644 $(location check_torch.py) $$top/treecomm-gpu",
        "mkdir -p $$top/treecomm-gpu/python/treecomm",
        "install -m 644 $(locations //python:sources) $$top/treecomm-gpu/python/treecomm",
    ] + [
        "install $(location %s) $$top/treecomm-gpu/python/treecomm/%s" % (label, name)
        for name, label in _LIBRARIES.items()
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
