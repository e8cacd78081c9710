# Makes this directory a package, so that license.bzl can be loaded.
