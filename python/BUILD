# pip builds the package, by way of tools/python/treecomm_build.py. This is for the GPU bundle.
filegroup(
    name = "sources",
    srcs = glob(["treecomm/*.py"]),
    visibility = ["//tools/bundle:__pkg__"],
)
