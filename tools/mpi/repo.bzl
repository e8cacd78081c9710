"""@local_mpi, the MPI that is installed on this machine.

It is the first of: $MPI_HOME/bin/mpicc, mpicc on PATH, and what tools/mpi/install put in the cache.
If there is none, the MPI backend is left out: see //tools/build:left_out.bzl.
"""

load("//tools/build:left_out.bzl", "is_switched_off", "write_left_out")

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
        why = "Set MPI_HOME, or install one with `%s` or `tools/mpi/install`." % (
            "brew install open-mpi" if ctx.os.name.startswith("mac") else "sudo apt-get install libopenmpi-dev"
        )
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

def _leave_out(ctx, why = None):
    write_left_out(ctx, "mpi", "mpi", why and "no MPI was found. " + why)
    ctx.file("config.bzl", "MPIEXEC = ''\n")

def _local_mpi(ctx):
    if is_switched_off(ctx, "mpi"):
        _leave_out(ctx)
        return
    mpicc, why = _find_mpicc(ctx)
    if not mpicc:
        _leave_out(ctx, why)
        return

    # MPICH, Open MPI and their descendants all print their command line for -show.
    shown = ctx.execute([mpicc, "-show"])
    if shown.return_code != 0:
        _leave_out(ctx, "`%s -show` failed: %s" % (mpicc, shown.stderr))
        return
    words = shown.stdout.replace('"', "").strip().split(" ")
    _link_headers(ctx, _values(words, "-I"))
    ctx.symlink(Label(":mpi.BUILD"), "BUILD")
    ctx.file("config.bzl", "LINKOPTS = %r\nMPIEXEC = %r\n" % (
        _link_options(ctx, _values(words, "-L"), _values(words, "-l")),
        str(mpicc.dirname.get_child("mpiexec")),
    ))

local_mpi = repository_rule(
    implementation = _local_mpi,
    configure = True,
    environ = ["HOME", "MPI_HOME", "PATH", "TREECOMM_CACHE", "TREECOMM_WITHOUT", "XDG_CACHE_HOME"],
    doc = "Declares `:mpi`, the headers and library of the installed MPI.",
)
