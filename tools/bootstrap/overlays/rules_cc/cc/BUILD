# Makes this directory a package, so that defs.bzl can be loaded.
