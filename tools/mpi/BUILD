load(":defs.bzl", "mpi_launcher")

exports_files(["launch.sh"])

# What --config=mpi runs tests and programs under.
mpi_launcher(
    name = "launch",
    visibility = ["//visibility:public"],
)
