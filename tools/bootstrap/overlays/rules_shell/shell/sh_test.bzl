"""Stands in for @rules_shell with the rule built into Bazel 7."""

def sh_test(**kwargs):
    native.sh_test(**kwargs)  # buildifier: disable=native-sh-test
