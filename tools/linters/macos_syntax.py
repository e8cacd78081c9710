"""macos_syntax.py CLANG LIBCXX_HEADERS MACOS_HEADERS: parses every source as for macOS 11 on Arm.

This finds functions and headers that macOS lacks, and parts of libc++ that its version 11 does not
ship. It neither generates code nor links. Runs in the checkout's root, for .ci/platforms.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_flags import COMMON_HEADERS, describe_build

# The installed Python's headers are configured for Linux.
_SKIPPED = ("external/", "bazel-out/", "python/")
# Each must be refused, or the headers are not those of macOS 11.
_NOT_ON_MACOS = (
    "#include <sched.h>\nint cpu = sched_getcpu();",
    "#include <charconv>\nvoid Print(char* text) { std::to_chars(text, text + 9, 1.5); }",
)


def _write_libcxx_config(libcxx: Path, directory: Path) -> None:
    """Debian's libc++ does not say in which macOS each function appeared. Apple's does."""
    lines = (libcxx / "__config_site").read_text().splitlines(keepends=True)
    directory.mkdir()
    (directory / "__config_site").write_text(
        "".join(line for line in lines if "NO_VENDOR_AVAILABILITY_ANNOTATIONS" not in line)
    )


def main(clang: str, libcxx: str, macos: str) -> int:
    build = describe_build()
    files = sorted(file for file in build.flags if not file.startswith(_SKIPPED))
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, target in build.links.items():
            Path(root, name).symlink_to(target)
        _write_libcxx_config(Path(libcxx), Path(root, "config"))
        compiler = [clang, "--target=arm64-apple-macos11.0", "-std=c++20", "-nostdlibinc"]
        compiler += ["-isystemconfig", f"-isystem{libcxx}", f"-idirafter{macos}"]
        # These headers expect a newer Clang's <float.h> to define them.
        compiler += ["-DINFINITY=__builtin_inff()", '-DNAN=__builtin_nanf("")']

        def errors(*arguments: str, source: str = "") -> str:
            result = subprocess.run(
                [*compiler, *arguments], cwd=root, input=source, capture_output=True, text=True
            )
            return (result.stderr or f"failed: {arguments}\n") if result.returncode else ""

        def check(file: str) -> str:
            flags = ["-fsyntax-only", "-include-pch", "common.pch", *build.flags[file]]
            return errors(*flags, f"treecomm/{file}")

        precompile = ["-xc++-header", "-fpch-instantiate-templates", "-o", "common.pch"]
        if failure := errors(
            *precompile, *build.flags_for(COMMON_HEADERS), f"treecomm/{COMMON_HEADERS}"
        ):
            sys.exit(failure)
        for source in _NOT_ON_MACOS:
            if not errors("-fsyntax-only", "-xc++", "-", source=source):
                sys.exit(f"These headers accept what macOS 11 lacks:\n{source}")
        failures = [failure for failure in pool.map(check, files) if failure]

    print("".join(failures), end="")
    print(f"macOS syntax: {len(files)} files, {len(failures)} with errors")
    return 1 if failures or not files else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
