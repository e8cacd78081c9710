load("//tools/build:defs.bzl", "tc_library", "tc_test")

filegroup(
    name = "public_headers",
    srcs = [
        "leaf.h",
        "node_kind.h",
        "path.h",
        "tree.h",
        "tree_builder.h",
        "tree_node.h",
    ],
    visibility = ["//core:__pkg__"],
)

tc_library(
    name = "tree",
    srcs = [
        "align.cc",
        "leaf.cc",
        "node_encoding.cc",
        "path.cc",
        "schema.cc",
        "structure.cc",
        "structure_decoding.cc",
        "tree.cc",
        "tree_builder.cc",
        "tree_node.cc",
    ],
    hdrs = [
        "align.h",
        "leaf.h",
        "node.h",
        "node_encoding.h",
        "node_kind.h",
        "path.h",
        "schema.h",
        "structure.h",
        "structure_decoding.h",
        "tree.h",
        "tree_access.h",
        "tree_builder.h",
        "tree_node.h",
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
    srcs = [
        "tree_builder_test.cc",
        "tree_test.cc",
    ],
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
