"""@local_mpi, the MPI that is installed on this machine.

It is the first of: $MPI_HOME/bin/mpicc, mpicc on PATH, and what tools/mpi/install put in the cache.
If there is none, what depends on it is skipped, unless the backend flag asks for MPI.
"""

_FOUND = """\
load("{rules_cc}", "cc_library")

cc_library(
    name = "mpi",
    hdrs = glob(["include/*.h"], allow_empty = True),
    defines = ["MPICH_SKIP_MPICXX", "OMPI_SKIP_MPICXX"],
    includes = ["include"],
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
"""

_MISSING = """\
load("{missing_bzl}", "missing")

missing(name = "error", message = {message}, tags = ["manual"])

filegroup(name = "skipped", target_compatible_with = ["{incompatible}"])

alias(
    name = "mpi",
    actual = select({{"{is_mpi}": ":error", "//conditions:default": ":skipped"}}),
    visibility = ["//visibility:public"],
)
"""

def _cached_mpicc(ctx):
    env = ctx.os.environ
    caches = env.get("XDG_CACHE_HOME") or env.get("HOME", "") + "/.cache"
    return (env.get("TREECOMM_CACHE") or caches + "/treecomm") + "/mpi/bin/mpicc"

def _find_mpicc(ctx):
    """Returns the compiler wrapper or None, and what to say in the second case."""
    home = ctx.os.environ.get("MPI_HOME")
    if home:
        mpicc = ctx.path(home + "/bin/mpicc")
        why = "MPI_HOME is set, but there is no %s." % mpicc
    else:
        mpicc = ctx.which("mpicc") or ctx.path(_cached_mpicc(ctx))
        why = "Put mpicc on PATH, set MPI_HOME, or run tools/mpi/install."
    ctx.watch(mpicc)
    return mpicc if mpicc.exists else None, why

def _values(words, flag):
    return [word[len(flag):] for word in words if word.startswith(flag)]

def _link_headers(ctx, directories):
    """Links MPI's own headers. Their directory may also hold those of many other libraries."""
    headers = {}
    for directory in [ctx.path(name) for name in directories]:
        for file in directory.readdir() if directory.exists else []:
            if file.basename.startswith("mpi") and file.basename.endswith(".h"):
                headers.setdefault(file.basename, file)
    for name, file in headers.items():
        ctx.symlink(file, "include/" + name)

def _link_options(ctx, directories, libraries):
    """Names libraries by their paths: -L would also replace the compiler's own libstdc++."""
    options = []
    for library in libraries:
        files = ["%s/lib%s.%s" % (d, library, kind) for d in directories for kind in ["so", "dylib", "a"]]
        options.append(([file for file in files if ctx.path(file).exists] + ["-l" + library])[0])
    return options + ["-Wl,-rpath," + directory for directory in directories]

def _write_missing(ctx, why):
    ctx.file("BUILD", _MISSING.format(
        incompatible = Label("@platforms//:incompatible"),
        is_mpi = Label("//:backend_is_mpi"),
        message = repr("The MPI backend was asked for, but no MPI was found. " + why),
        missing_bzl = Label("//tools/mpi:missing.bzl"),
    ))
    ctx.file("config.bzl", "MPIEXEC = ''\n")

def _local_mpi(ctx):
    mpicc, why = _find_mpicc(ctx)
    if not mpicc:
        _write_missing(ctx, why)
        return

    # MPICH, Open MPI and their descendants all print their command line for -show.
    shown = ctx.execute([mpicc, "-show"])
    if shown.return_code != 0:
        _write_missing(ctx, "`%s -show` failed: %s" % (mpicc, shown.stderr))
        return
    words = shown.stdout.replace('"', "").strip().split(" ")
    _link_headers(ctx, _values(words, "-I"))
    ctx.file("BUILD", _FOUND.format(
        linkopts = repr(_link_options(ctx, _values(words, "-L"), _values(words, "-l"))),
        rules_cc = Label("@rules_cc//cc:defs.bzl"),
    ))
    ctx.file("config.bzl", "MPIEXEC = %r\n" % str(mpicc.dirname.get_child("mpiexec")))

local_mpi = repository_rule(
    implementation = _local_mpi,
    configure = True,
    environ = ["HOME", "MPI_HOME", "PATH", "TREECOMM_CACHE", "XDG_CACHE_HOME"],
    doc = "Declares `:mpi`, the headers and library of the installed MPI.",
)
