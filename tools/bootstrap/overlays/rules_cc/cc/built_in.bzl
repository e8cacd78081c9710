"""Bazel 7's own provider, under a name that defs.bzl can rebind."""

# buildifier: disable=native-cc-info
BuiltInCcInfo = CcInfo
