"""Stands in for @rules_cc with the rules built into Bazel 7.

It may define only what both 0.0.9, which Bazel 7 gives a WORKSPACE, and the version in MODULE.bazel do.
"""

load(":built_in.bzl", "BuiltInCcInfo", "built_in_cc_common")

CcInfo = BuiltInCcInfo
cc_common = built_in_cc_common

def _built_in(rule):
    return lambda **kwargs: getattr(native, rule)(**kwargs)

cc_binary = _built_in("cc_binary")
cc_import = _built_in("cc_import")
cc_library = _built_in("cc_library")
cc_test = _built_in("cc_test")
cc_toolchain = _built_in("cc_toolchain")
cc_toolchain_suite = _built_in("cc_toolchain_suite")
