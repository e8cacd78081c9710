"""Rules that start MPI processes on this machine. They are skipped where there is no MPI."""

load("@local_mpi//:config.bzl", "MPIEXEC")

def _launch(ctx):
    program = ctx.attr.program
    script = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = ctx.file._template,
        output = script,
        is_executable = True,
        substitutions = {
            "@MPIEXEC@": MPIEXEC,
            "@PROGRAM@": ctx.executable.program.short_path if program else "",
            "@RANKS@": str(ctx.attr.ranks),
        },
    )
    runfiles = ctx.runfiles(ctx.files.program + ctx.files.data).merge_all([
        target[DefaultInfo].default_runfiles
        for target in ctx.attr.data + ([program] if program else [])
    ])
    return DefaultInfo(executable = script, runfiles = runfiles)

_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "program": attr.label(
        allow_files = True,
        cfg = "target",
        doc = "Else the first argument. A script is run once, and starts processes itself.",
        executable = True,
    ),
    "ranks": attr.int(default = 2, doc = "The number of processes."),
    "_mpi": attr.label(default = "@local_mpi//:mpi"),
    "_template": attr.label(default = ":launch.sh", allow_single_file = True),
}

mpi_launcher = rule(implementation = _launch, attrs = _ATTRS, executable = True)

mpi_test = rule(implementation = _launch, attrs = _ATTRS, test = True)
