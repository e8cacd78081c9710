"""Bazel 7's own symbols, under names that defs.bzl can rebind."""

# buildifier: disable=native-cc-info
BuiltInCcInfo = CcInfo

# buildifier: disable=native-cc-common
built_in_cc_common = cc_common
