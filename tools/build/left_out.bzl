"""What a repository rule declares in place of the library of a backend that is left out.

A backend is left out if the machine lacks its library, or if $TREECOMM_WITHOUT names it. Targets
that need the library are then skipped, or fail if the backend flag asks for that backend.
"""

_OPTIONAL_BACKENDS = ["mpi", "nccl"]

def is_switched_off(ctx, backend):
    """Returns whether $TREECOMM_WITHOUT, a list with commas, names the backend.

    Args:
      ctx: The context of a repository rule that lists the variable in `environ`.
      backend: "mpi" or "nccl".

    Returns:
      A bool.
    """
    names = [name.strip() for name in ctx.os.environ.get("TREECOMM_WITHOUT", "").split(",")]
    for name in names:
        if name and name not in _OPTIONAL_BACKENDS:
            fail("TREECOMM_WITHOUT has '%s', and takes only: %s" % (name, ",".join(_OPTIONAL_BACKENDS)))
    return backend in names

def write_left_out(ctx, library, backend, why = None):
    """Writes the repository's BUILD file, and BACKEND.left_out, which holds the reason.

    Args:
      ctx: The repository rule's context.
      library: The name of the target that would have been the library.
      backend: "mpi" or "nccl".
      why: What is missing and how to get it. None if the backend was switched off.
    """
    reason = why or "TREECOMM_WITHOUT has %s." % backend
    ctx.file(backend + ".left_out", reason, executable = False)
    ctx.file("BUILD", "load(%r, 'left_out_library')\nleft_out_library(%r, %r, %r, warn = %r)\n" % (
        str(Label(":left_out.bzl")),
        library,
        backend,
        reason,
        why != None,
    ))

def _notice(ctx):
    name = ctx.attr.backend.upper()
    if ctx.attr.required:
        fail("The %s backend was asked for, but %s" % (name, ctx.attr.reason))
    if ctx.attr.warn:
        # buildifier: disable=print
        print("The %s backend is left out: %s TREECOMM_WITHOUT=%s silences this." % (
            name,
            ctx.attr.reason,
            ctx.attr.backend,
        ))

notice = rule(
    implementation = _notice,
    attrs = {
        "backend": attr.string(),
        "reason": attr.string(),
        "required": attr.bool(),
        "warn": attr.bool(),
    },
    doc = "Says why a backend is left out, when a target that needs the backend is analysed.",
)

def left_out_library(name, backend, reason, warn):
    """The contents of the BUILD file that write_left_out writes.

    Args:
      name: The library's name.
      backend: "mpi" or "nccl".
      reason: Why it is left out.
      warn: Whether a build that can do without the backend prints the reason.
    """
    notice(
        name = "notice",
        backend = backend,
        reason = reason,
        required = select({Label("//:backend_is_" + backend): True, "//conditions:default": False}),
        warn = warn,
    )
    native.filegroup(name = "skipped", target_compatible_with = [Label("@platforms//:incompatible")])
    native.filegroup(name = name, srcs = [":notice", ":skipped"], visibility = ["//visibility:public"])
    native.filegroup(name = "left_out", srcs = [backend + ".left_out"], visibility = ["//visibility:public"])
