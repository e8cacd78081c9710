"""@local_cuda, the CUDA Toolkit and the NCCL header that are installed on this machine.

The toolkit is the first of: $CUDA_PATH, $CUDA_HOME, that of nvcc on PATH, and /usr/local/cuda.
nccl.h is under $NCCL_HOME, or else in the toolkit, the system's headers, or the nvidia-nccl package
that PyTorch installs. If either is missing, the NCCL backend is left out: see
//tools/build:left_out.bzl.
"""

load("//tools/build:left_out.bzl", "is_switched_off", "write_left_out")

_OLDEST_CUDA = 12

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

def _nccl_header_folders(ctx, toolkit_folders):
    home = ctx.os.environ.get("NCCL_HOME")
    if home:
        return [home + "/include"]
    folders = toolkit_folders + ["/usr/include", "/usr/local/include"]
    python = ctx.os.environ.get("TREECOMM_PYTHON") or ctx.which("python3")
    if python:
        # Not an import: pip hides installed packages from a build.
        code = "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')"
        sites = ctx.execute([python, "-c", code]).stdout.splitlines()
        folders += [site + "/nvidia/nccl/include" for site in sites]
    return folders

def _link_toolkit(ctx, root):
    """Links what the build needs into the repository. Returns nvcc, or None and the reason."""
    target = "%s/targets/%s-linux" % (root, "sbsa" if ctx.os.arch == "aarch64" else "x86_64")
    includes = [root + "/include", target + "/include"]
    libraries = [root + "/lib64", root + "/lib", target + "/lib"]
    libraries += [root + "/lib/x86_64-linux-gnu", root + "/lib/aarch64-linux-gnu"]
    nvcc = _first_file(ctx, [root], "bin/nvcc")
    runtime = _first_file(ctx, includes, "cuda_runtime_api.h")
    archive = _first_file(ctx, libraries, "libcudart_static.a")
    nvtx = _first_file(ctx, includes, "nvtx3/nvToolsExt.h")
    needed = {"nvcc": nvcc, "cuda_runtime_api.h": runtime, "libcudart_static.a": archive, "nvtx3": nvtx}
    missing = [name for name, file in needed.items() if not file]
    if missing:
        return None, "there is no complete CUDA Toolkit in %s: it lacks %s. Set CUDA_PATH to one." % (
            root,
            ", ".join(missing),
        )

    release = ctx.execute([nvcc, "--version"]).stdout.partition("release ")[2].partition(",")[0]
    major = release.partition(".")[0]
    if not major.isdigit() or int(major) < _OLDEST_CUDA:
        return None, "%s is version '%s', and %d.0 or later is needed." % (nvcc, release, _OLDEST_CUDA)

    folders = _nccl_header_folders(ctx, includes)
    nccl = _first_file(ctx, folders, "nccl.h")
    if not nccl:
        return None, "there is no nccl.h in %s. Set NCCL_HOME, or run `pip install nvidia-nccl-cu%s`." % (
            " or ".join(folders),
            major,
        )

    # Only the runtime's headers: the folder may also hold those of many other libraries.
    ours = ("builtin_", "channel_", "crt", "cuda", "device_", "driver_", "library_", "nv", "sm_", "surface_", "texture_", "vector_")
    for entry in runtime.dirname.readdir():
        if entry.basename.startswith(ours):
            ctx.symlink(entry, "include/" + entry.basename)
    ctx.symlink(nccl, "include/nccl.h")
    ctx.symlink(archive, "libcudart_static.a")
    return struct(path = str(nvcc), release = release), None

def _local_cuda(ctx):
    nvcc, why = (None, None) if is_switched_off(ctx, "nccl") else _link_toolkit(ctx, _find_root(ctx))
    if nvcc:
        ctx.symlink(Label(":cuda.BUILD"), "BUILD")
    else:
        nvcc = struct(path = "", release = "")
        write_left_out(ctx, "cuda", "nccl", why)
    ctx.file("config.bzl", "NVCC = %r\nRELEASE = %r\n" % (nvcc.path, nvcc.release))

local_cuda = repository_rule(
    implementation = _local_cuda,
    configure = True,
    environ = ["CUDA_HOME", "CUDA_PATH", "NCCL_HOME", "PATH", "TREECOMM_PYTHON", "TREECOMM_WITHOUT"],
    doc = "Declares `:cuda`: the static CUDA runtime, its headers, and nccl.h.",
)
