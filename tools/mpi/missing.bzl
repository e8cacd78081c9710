"""A target that fails the build, with a message, as soon as something needs it."""

def _missing(ctx):
    fail(ctx.attr.message)

missing = rule(implementation = _missing, attrs = {"message": attr.string(mandatory = True)})
