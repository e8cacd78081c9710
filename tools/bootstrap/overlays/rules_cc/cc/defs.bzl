"""Stands in for @rules_cc with the rules built into Bazel 7."""

load(":built_in.bzl", "BuiltInCcInfo")

CcInfo = BuiltInCcInfo

def _built_in(rule):
    return lambda **kwargs: getattr(native, rule)(**kwargs)

cc_binary = _built_in("cc_binary")
cc_import = _built_in("cc_import")
cc_library = _built_in("cc_library")
cc_test = _built_in("cc_test")
cc_toolchain = _built_in("cc_toolchain")
cc_toolchain_suite = _built_in("cc_toolchain_suite")
