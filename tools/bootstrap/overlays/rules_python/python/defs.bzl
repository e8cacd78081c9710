"""Stands in for @rules_python: Bazel's own tools load these rules, and a C++ build runs none."""

def _ignore(**_kwargs):
    pass

py_binary = _ignore
py_library = _ignore
py_test = _ignore
