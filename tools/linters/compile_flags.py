"""Asks Bazel how the project's C++ files are compiled. Runs in the checkout's root."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

COMMON_HEADERS = "tools/build/common_headers.h"

_DIRECTORY_FLAGS = ("-iquote", "-isystem", "-I")
_PARTIAL_RESULT = 3  # Bazel's exit status when --keep_going passed over an error.
_INCOMPATIBLE = (
    'target.label if "IncompatiblePlatformProvider" in (providers(target) or {}) else ""'
)


@dataclass
class Build:
    """What Bazel knows of the project's C++ files."""

    flags: dict[str, list[str]]  # Macros and include directories, by source file.
    incompatible: set[str]  # Files of targets that cannot be built on this machine.
    links: dict[str, Path]  # What the first components of the paths in `flags` stand for.

    def flags_for(self, file: str) -> list[str]:
        """A file that Bazel does not compile, such as a header, sees every include directory."""
        if file in self.flags:
            return self.flags[file]
        every = {flag for flags in self.flags.values() for flag in flags}
        return sorted(flag for flag in every if not flag.startswith("-D"))


def _bazel(*arguments: str, check: bool = True) -> str:
    result = subprocess.run(["tools/bazel", *arguments], capture_output=True, text=True)
    if check and result.returncode not in (0, _PARTIAL_RESULT) and not result.stdout:
        sys.exit(result.stderr)
    return result.stdout


def _preprocessor_flags(arguments: list[str]) -> list[str]:
    """Keeps a command's macros and include directories, making those of others system ones."""
    flags = ["-I.", "-iquotetreecomm"]
    remaining = iter(arguments)
    for argument in remaining:
        if argument.startswith("-D") and not argument.startswith("-D__"):
            flags.append(argument)
        elif prefix := next((p for p in _DIRECTORY_FLAGS if argument.startswith(p)), None):
            directory = argument.removeprefix(prefix) or next(remaining)
            if "external/" in directory or directory.startswith("/"):
                flags.append("-isystem" + directory)
    return flags


def _incompatible_files() -> set[str]:
    output = _bazel(
        "cquery", "--keep_going", "//...", "--output=starlark", "--starlark:expr=" + _INCOMPATIBLE
    )
    if not output.split():
        return set()
    targets = f"set({' '.join(output.split())})"
    query = " + ".join(f"labels({name}, {targets})" for name in ("srcs", "hdrs", "textual_hdrs"))
    return {label.replace(":", "/").lstrip("/") for label in _bazel("query", query).split()}


def describe_build() -> Build:
    """Analyses //... without compiling. A package with errors does not hold up the others."""
    # This creates the header trees of libraries that use strip_include_prefix.
    headers = "--output_groups=compilation_prerequisites_INTERNAL_"
    _bazel("build", "--keep_going", headers, "//...", check=False)

    query = "mnemonic(CppCompile, //...)"
    graph = _bazel("aquery", "--keep_going", "--output=jsonproto", "--noinclude_artifacts", query)
    flags = {}
    for action in json.loads(graph).get("actions", []):
        arguments = action["arguments"]
        flags[arguments[arguments.index("-c") + 1]] = _preprocessor_flags(arguments)

    output = _bazel("info", "output_base", "output_path")
    info = dict(line.split(": ", 1) for line in output.splitlines())
    links = {
        "treecomm": Path.cwd(),
        "external": Path(info["output_base"], "external"),
        "bazel-out": Path(info["output_path"]),
    }
    return Build(flags, _incompatible_files() - flags.keys(), links)
