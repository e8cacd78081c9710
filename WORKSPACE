# Read with --config=workspace. The default is Bzlmod: see MODULE.bazel.
workspace(name = "treecomm")

load("//tools/build:deps.bzl", "treecomm_deps", "treecomm_dev_deps")

treecomm_deps()

treecomm_dev_deps()
