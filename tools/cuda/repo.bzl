"""@local_cuda, the CUDA Toolkit and the NCCL header that are installed on this machine.

The toolkit is the first of: $CUDA_PATH, $CUDA_HOME, that of nvcc on PATH, and /usr/local/cuda.
nccl.h is under $NCCL_HOME, or else in the toolkit or the system's headers. If either is missing,
what depends on it is skipped, unless the backend flag asks for NCCL.
"""

_OLDEST_CUDA = 12

_FOUND = """\
load("{rules_cc}", "cc_library")

cc_library(
    name = "cuda",
    srcs = ["libcudart_static.a"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
    linkopts = ["-ldl", "-lrt", "-pthread"],
    visibility = ["//visibility:public"],
)
"""

_MISSING = """\
load("{missing_bzl}", "missing")

missing(name = "error", message = {message}, tags = ["manual"])

filegroup(name = "skipped", target_compatible_with = ["{incompatible}"])

alias(
    name = "cuda",
    actual = select({{"{is_nccl}": ":error", "//conditions:default": ":skipped"}}),
    visibility = ["//visibility:public"],
)
"""

def _first_file(ctx, folders, name):
    for folder in folders:
        file = ctx.path("%s/%s" % (folder, name))
        ctx.watch(file)
        if file.exists:
            return file
    return None

def _find_root(ctx):
    env = ctx.os.environ
    nvcc = ctx.which("nvcc")
    on_path = str(nvcc.realpath.dirname.dirname) if nvcc else None
    return env.get("CUDA_PATH") or env.get("CUDA_HOME") or on_path or "/usr/local/cuda"

def _link_toolkit(ctx, root):
    """Links what the build needs into the repository. Returns nvcc, or None and the reason."""
    target = "%s/targets/%s-linux" % (root, "sbsa" if ctx.os.arch == "aarch64" else "x86_64")
    includes = [root + "/include", target + "/include"]
    libraries = [root + "/lib64", root + "/lib", target + "/lib", root + "/lib/x86_64-linux-gnu"]
    nvcc = _first_file(ctx, [root], "bin/nvcc")
    runtime = _first_file(ctx, includes, "cuda_runtime_api.h")
    archive = _first_file(ctx, libraries, "libcudart_static.a")
    if not (nvcc and runtime and archive and _first_file(ctx, includes, "nvtx3/nvToolsExt.h")):
        return None, "there is no complete CUDA Toolkit in %s. Set CUDA_PATH to one." % root

    release = ctx.execute([nvcc, "--version"]).stdout.partition("release ")[2].partition(",")[0]
    major = release.partition(".")[0]
    if not major.isdigit() or int(major) < _OLDEST_CUDA:
        return None, "%s is version '%s', and %d.0 or later is needed." % (nvcc, release, _OLDEST_CUDA)

    home = ctx.os.environ.get("NCCL_HOME")
    folders = [home + "/include"] if home else includes + ["/usr/include", "/usr/local/include"]
    nccl = _first_file(ctx, folders, "nccl.h")
    if not nccl:
        return None, "there is no nccl.h in %s. Set NCCL_HOME." % " or ".join(folders)

    # Only the runtime's headers: the folder may also hold those of many other libraries.
    ours = ("builtin_", "channel_", "crt", "cuda", "device_", "driver_", "library_", "nv", "sm_", "surface_", "texture_", "vector_")
    for entry in runtime.dirname.readdir():
        if entry.basename.startswith(ours):
            ctx.symlink(entry, "include/" + entry.basename)
    ctx.symlink(nccl, "include/nccl.h")
    ctx.symlink(archive, "libcudart_static.a")
    return struct(path = str(nvcc), release = release), None

def _local_cuda(ctx):
    nvcc, why = _link_toolkit(ctx, _find_root(ctx))
    if nvcc:
        ctx.file("BUILD", _FOUND.format(rules_cc = Label("@rules_cc//cc:defs.bzl")))
    else:
        nvcc = struct(path = "", release = "")
        ctx.file("BUILD", _MISSING.format(
            incompatible = Label("@platforms//:incompatible"),
            is_nccl = Label("//:backend_is_nccl"),
            message = repr("The NCCL backend was asked for, but " + why),
            missing_bzl = Label("//tools/mpi:missing.bzl"),
        ))
    ctx.file("config.bzl", "NVCC = %r\nRELEASE = %r\n" % (nvcc.path, nvcc.release))

local_cuda = repository_rule(
    implementation = _local_cuda,
    configure = True,
    environ = ["CUDA_HOME", "CUDA_PATH", "NCCL_HOME", "PATH"],
    doc = "Declares `:cuda`: the static CUDA runtime, its headers, and nccl.h.",
)
