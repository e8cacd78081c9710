load("@rules_shell//shell:sh_test.bzl", "sh_test")

sh_test(
    name = "scripts_test",
    size = "small",
    srcs = ["scripts_test.sh"],
    data = ["//tools:scripts"],
    tags = ["nosan"],
)
