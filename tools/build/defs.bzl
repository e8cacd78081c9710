"""The C++ rules of this project: @rules_cc's, with the project's flags and include prefix."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_COPTS = [
    "-Wall",
    "-Wextra",
    # Options structs are made for designated initializers that leave fields out.
    "-Wno-missing-field-initializers",
    # A fused multiply-add rounds differently, and every rank must get the same bits.
    "-ffp-contract=off",
]

def _features():
    # Where the compiler can, it refuses an include of anything but a direct dependency. Not in
    # another project's build, whose versions of the libraries may divide their headers differently.
    return ["layering_check"] if native.repository_name() == "@" else []

def tc_library(name, copts = [], **kwargs):
    """A cc_library whose headers are included as "treecomm/<package>/<header>".

    Args:
      name: The target's name.
      copts: Compiler flags, placed after the project's.
      **kwargs: Passed to cc_library.
    """
    kwargs.setdefault("linkstatic", True)
    cc_library(
        name = name,
        copts = _COPTS + copts,
        features = _features(),
        include_prefix = ("treecomm/" + native.package_name()).rstrip("/"),
        **kwargs
    )

def tc_binary(name, copts = [], **kwargs):
    """A cc_binary with the project's flags.

    Args:
      name: The target's name.
      copts: Compiler flags, placed after the project's.
      **kwargs: Passed to cc_binary.
    """
    cc_binary(name = name, copts = _COPTS + copts, features = _features(), **kwargs)

def tc_test(name, copts = [], deps = [], main = True, size = "small", **kwargs):
    """A cc_test with the project's flags, GoogleTest and GoogleMock.

    Args:
      name: The target's name.
      copts: Compiler flags, placed after the project's.
      deps: Dependencies other than GoogleTest.
      main: False for a test that defines main(). It then lists "@googletest//:gtest" if it uses it.
      size: The test's size, which sets its time limit.
      **kwargs: Passed to cc_test.
    """
    gtest = ["@googletest//:gtest", "@googletest//:gtest_main"] if main else []
    cc_test(name = name, copts = _COPTS + copts, features = _features(), deps = deps + gtest, size = size, **kwargs)
