"""The rule for the Python package's shared libraries."""

load("//tools/build:defs.bzl", "tc_binary")

def shared_library(name, exports, **kwargs):
    """A library for dlopen, with everything but the system's libraries linked in.

    Args:
      name: The file's name.
      exports: A version script. It hides the rest, so that another Abseil in the process is no harm.
      **kwargs: Passed to cc_binary.
    """
    tc_binary(
        name = name,
        additional_linker_inputs = [exports],
        linkopts = select({
            "@platforms//os:macos": [
                "-Wl,-undefined,dynamic_lookup",
                # Apple's linker takes no version script. These are the script's names.
                "-Wl,-exported_symbol,_PyInit_*",
                "-Wl,-exported_symbol,_Treecomm*",
            ],
            "//conditions:default": [
                "-Wl,--version-script=$(location %s),--undefined-version" % exports,
                "-ldl",
            ],
        }),
        linkshared = True,
        **kwargs
    )
