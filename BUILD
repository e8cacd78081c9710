load("@bazel_skylib//rules:common_settings.bzl", "string_flag")

exports_files(["LICENSE"])

_BACKENDS = [
    "sim",
    "shm",
    "mpi",
    "nccl",
]

# --@treecomm//:backend picks what //backends runs a program on.
string_flag(
    name = "backend",
    build_setting_default = "sim",
    values = _BACKENDS,
    visibility = ["//visibility:public"],
)

[
    config_setting(
        name = "backend_is_" + backend,
        flag_values = {":backend": backend},
        visibility = ["//visibility:public"],
    )
    for backend in _BACKENDS
]
