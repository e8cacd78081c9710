"""@local_python, the headers of a Python on this machine, and of its nanobind and NumPy.

The Python is $TREECOMM_PYTHON, or else the one that tools/python/install put in the cache.
$TREECOMM_NANOBIND and $TREECOMM_NUMPY may name those packages' folders. If any of the three is
missing, what needs them is skipped.
"""

_MISSING = """\
[
    filegroup(
        name = name,
        target_compatible_with = ["{incompatible}"],
        visibility = ["//visibility:public"],
    )
    for name in ["nanobind", "numpy"]
]
"""

def _ask(ctx, python, code):
    """Returns the path that the code prints, or None."""
    result = ctx.execute([python, "-c", code])
    return ctx.path(result.stdout.strip()) if result.return_code == 0 else None

def _package(ctx, python, name):
    """Returns the folder of one of that Python's packages, or None."""
    named = ctx.os.environ.get("TREECOMM_" + name.upper())
    return ctx.path(named) if named else _ask(ctx, python, "import {0}; print(*{0}.__path__)".format(name))

def _local_python(ctx):
    env = ctx.os.environ
    caches = env.get("XDG_CACHE_HOME") or env.get("HOME", "") + "/.cache"
    cached = (env.get("TREECOMM_CACHE") or caches + "/treecomm") + "/python/bin/python"
    python = ctx.path(env.get("TREECOMM_PYTHON") or cached)
    ctx.watch(python)
    headers, nanobind, numpy = None, None, None
    if python.exists:
        headers = _ask(ctx, python, "import sysconfig; print(sysconfig.get_path('include'))")
        nanobind = _package(ctx, python, "nanobind")
        numpy = _package(ctx, python, "numpy")
    numpy_headers = numpy and numpy.get_child("_core/include")  # NumPy 1 has them elsewhere.
    if not (headers and nanobind and numpy and numpy_headers.exists and headers.get_child("Python.h").exists):
        ctx.file("BUILD", _MISSING.format(incompatible = Label("@platforms//:incompatible")))
        ctx.file("config.bzl", "EXTENSION_SUFFIX = ''\n")
        return
    suffix = _ask(ctx, python, "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))")
    ctx.file("config.bzl", "EXTENSION_SUFFIX = %r\n" % suffix.basename)
    ctx.symlink(headers, "python")
    ctx.symlink(nanobind, "nanobind")
    ctx.symlink(numpy_headers, "numpy")
    ctx.symlink(Label(":python.BUILD"), "BUILD")

local_python = repository_rule(
    implementation = _local_python,
    configure = True,
    environ = ["HOME", "TREECOMM_CACHE", "TREECOMM_NANOBIND", "TREECOMM_NUMPY", "TREECOMM_PYTHON", "XDG_CACHE_HOME"],
    doc = "Declares `:nanobind` and `:numpy`, with Python's headers.",
)
