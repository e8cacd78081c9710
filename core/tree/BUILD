load("//tools/build:defs.bzl", "tc_library", "tc_test")

tc_library(
    name = "tree",
    srcs = [
        "align.cc",
        "leaf.cc",
        "path.cc",
        "schema.cc",
        "structure.cc",
        "structure_codec.cc",
        "tree.cc",
    ],
    hdrs = [
        "align.h",
        "leaf.h",
        "node_kind.h",
        "path.h",
        "schema.h",
        "structure.h",
        "structure_codec.h",
        "tree.h",
        "tree_access.h",
    ],
    visibility = ["//core:after_tree"],
    deps = [
        "//core/base",
        "//core/tensor",
        "@abseil-cpp//absl/container:flat_hash_map",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@abseil-cpp//absl/types:span",
    ],
)

tc_test(
    name = "tree_test",
    srcs = ["tree_test.cc"],
    # It is mostly literals, which take far longer to optimise than to run.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":tree",
        "//core/base",
    ],
)
