load("@rules_cc//cc:defs.bzl", "cc_library")

# The whole of a prebuilt Abseil. Each target in absl/ is an alias of it.
cc_library(
    name = "prebuilt",
    srcs = glob(["lib/*"]),
    hdrs = glob(["include/**"]),
    includes = ["include"],
    linkopts = ["-pthread"],
    visibility = ["//:__subpackages__"],
)
