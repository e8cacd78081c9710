"""Compiles CUDA with the installed nvcc. Skipped where there is none."""

load("@local_cuda//:config.bzl", "NVCC", "RELEASE")
load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")

_CC_TOOLCHAIN = "@bazel_tools//tools/cpp:toolchain_type"

_HAS_BLACKWELL = [int(part) for part in (RELEASE or "0").split(".")] >= [12, 8]

_FLAGS = [
    "-std=c++20",
    "-O2",
    "-Xcompiler=-fPIC",
    # Every step must round on its own, as on the host.
    "-fmad=false",
    "-Xptxas=-v",
    "-gencode=arch=compute_75,code=sm_75",
    # One pass of the front end serves most GPUs, and later ones compile the PTX.
    "-gencode=arch=compute_80,code=[sm_80,sm_90,%scompute_80]" %
    ("sm_100," if _HAS_BLACKWELL else ""),
] + (["-gencode=arch=compute_120,code=sm_120"] if _HAS_BLACKWELL else [])

_COMMAND = """
ptx=$1 report=$2 kept=$(mktemp -d)
shift 2
trap 'rm -rf "$kept"' EXIT
"$@" --keep --keep-dir "$kept" 2>"$report" || { cat "$report" >&2; exit 1; }
cat "$kept"/*.ptx >"$ptx"
"""

def _host_compiler(ctx, toolchain):
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features,
    )
    return cc_common.get_tool_for_action(feature_configuration = features, action_name = "c++-compile")

def _cuda_object(ctx):
    toolchain = ctx.toolchains[_CC_TOOLCHAIN].cc
    contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps]
    outputs = [ctx.outputs.ptx, ctx.outputs.report]
    compiled = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    args = ctx.actions.args()
    args.add_all(outputs)
    args.add(NVCC)
    args.add("-ccbin", _host_compiler(ctx, toolchain))
    args.add_all(_FLAGS + ["-c", ctx.file.src, "-o", compiled])
    for context in contexts:
        args.add_all(context.defines, format_each = "-D%s")
        for folders in [context.includes, context.quote_includes]:
            args.add_all(folders, format_each = "-I%s")
        for folders in [context.system_includes, getattr(context, "external_includes", [])]:
            args.add_all(folders, before_each = "-isystem")
    ctx.actions.run_shell(
        # nvcc is not an input, so its version stands for it.
        command = "# CUDA %s%s" % (RELEASE, _COMMAND),
        arguments = [args],
        inputs = depset(
            [ctx.file.src],
            transitive = [toolchain.all_files] + [context.headers for context in contexts],
        ),
        outputs = outputs + [compiled],
        mnemonic = "Nvcc",
        progress_message = "Compiling %s with nvcc" % ctx.file.src.short_path,
        use_default_shell_env = True,
    )
    return DefaultInfo(files = depset([compiled]))

cuda_object = rule(
    implementation = _cuda_object,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo], doc = "The libraries of its headers."),
        "ptx": attr.output(mandatory = True),
        "report": attr.output(mandatory = True, doc = "What ptxas says of each kernel."),
        "src": attr.label(allow_single_file = [".cu"], mandatory = True),
        "_cuda": attr.label(default = "@local_cuda//:cuda"),
    },
    doc = "An object file, for the srcs of a cc_library. The build's C++ compiler compiles the host code.",
    fragments = ["cpp"],
    toolchains = [_CC_TOOLCHAIN],
)
