# Makes this directory a package, so that sh_test.bzl can be loaded.
