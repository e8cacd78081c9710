"""@local_python, the headers of a Python on this machine, and its nanobind.

The Python is $TREECOMM_PYTHON, or else the one that tools/python/install put in the cache.
$TREECOMM_NANOBIND may name nanobind's folder. If either is missing, what needs them is skipped.
"""

_MISSING = """\
filegroup(
    name = "nanobind",
    target_compatible_with = ["{incompatible}"],
    visibility = ["//visibility:public"],
)
"""

def _ask(ctx, python, code):
    """Returns the path that the code prints, or None."""
    result = ctx.execute([python, "-c", code])
    return ctx.path(result.stdout.strip()) if result.return_code == 0 else None

def _local_python(ctx):
    env = ctx.os.environ
    caches = env.get("XDG_CACHE_HOME") or env.get("HOME", "") + "/.cache"
    cached = (env.get("TREECOMM_CACHE") or caches + "/treecomm") + "/python/bin/python"
    python = ctx.path(env.get("TREECOMM_PYTHON") or cached)
    ctx.watch(python)
    headers, nanobind = None, None
    if python.exists:
        headers = _ask(ctx, python, "import sysconfig; print(sysconfig.get_path('include'))")
        named = env.get("TREECOMM_NANOBIND")
        nanobind = ctx.path(named) if named else _ask(ctx, python, "import nanobind; print(*nanobind.__path__)")
    if not (headers and nanobind and headers.get_child("Python.h").exists):
        ctx.file("BUILD", _MISSING.format(incompatible = Label("@platforms//:incompatible")))
        ctx.file("config.bzl", "EXTENSION_SUFFIX = ''\n")
        return
    suffix = _ask(ctx, python, "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))")
    ctx.file("config.bzl", "EXTENSION_SUFFIX = %r\n" % suffix.basename)
    ctx.symlink(headers, "python")
    ctx.symlink(nanobind, "nanobind")
    ctx.symlink(Label(":nanobind.BUILD"), "BUILD")

local_python = repository_rule(
    implementation = _local_python,
    configure = True,
    environ = ["HOME", "TREECOMM_CACHE", "TREECOMM_NANOBIND", "TREECOMM_PYTHON", "XDG_CACHE_HOME"],
    doc = "Declares `:nanobind`, with Python's headers.",
)
