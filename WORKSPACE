# Read with --config=workspace. The default is Bzlmod: see MODULE.bazel.
workspace(name = "treecomm")

load("//tools/build:deps.bzl", "treecomm_deps", "treecomm_dev_deps")

treecomm_deps()

treecomm_dev_deps()

load("//tools/python:repo.bzl", "local_python")

local_python(name = "local_python")
