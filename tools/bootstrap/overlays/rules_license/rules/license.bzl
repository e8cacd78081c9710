"""Stands in for @rules_license: Highway and @platforms declare their licences with it."""

def license(name, **_kwargs):
    native.filegroup(name = name, applicable_licenses = [], visibility = ["//visibility:public"])
