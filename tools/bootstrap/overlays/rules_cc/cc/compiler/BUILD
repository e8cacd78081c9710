package(default_visibility = ["//visibility:public"])

COMPILERS = [
    "clang",
    "clang-cl",
    "gcc",
    "msvc-cl",
]

[
    config_setting(
        name = compiler,
        flag_values = {"@bazel_tools//tools/cpp:compiler": compiler},
    )
    for compiler in COMPILERS
]
