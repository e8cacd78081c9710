"""Builds the package's libraries with Bazel, as a hook of pdm-backend, which packs them.

The MPI and NCCL libraries are included if this machine can build them and $TREECOMM_WITHOUT does
not name them. A file with the reason takes the place of each that is not. $TREECOMM_BAZEL_FLAGS
adds flags. Run as a script, it puts the libraries and those of the tests beside their sources.
"""

import importlib.util
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "python/treecomm"
# From each target to the folder that it runs from.
LIBRARIES = {
    f"//python/native:{name}": PACKAGE
    for name in ("_core.so", "libtreecomm_mpi.so", "libtreecomm_nccl.so")
}
# Each gives a file BACKEND.left_out with the reason, if that backend is left out.
REASONS = ["@local_mpi//:left_out", "@local_cuda//:left_out"]
TEST_LIBRARIES = {"//python/tests:libnccl_stand_in.so": ROOT / "python/tests"}
# A server that starts for pip's temporary checkout should not stay for hours.
SHORT_LIVED = ["--max_idle_secs=30"]


def folder_of(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"treecomm: the build needs {package}")
    return str(Path(spec.origin).parent)


def build_libraries(startup_flags: list[str], arguments: list[str]) -> dict[str, Path]:
    """Builds for the Python that is running, and returns each library and reason by name."""
    chosen = {
        "TREECOMM_PYTHON": sys.executable,
        "TREECOMM_NANOBIND": folder_of("nanobind"),
        "TREECOMM_NUMPY": folder_of("numpy"),
    }
    with tempfile.NamedTemporaryFile("r") as events:
        command = [str(ROOT / "tools/bazel"), *startup_flags, "build"]
        command += [
            "--skip_incompatible_explicit_targets",
            # pip puts those packages under /tmp, which Bazel's sandbox would hide.
            "--spawn_strategy=local",
            f"--build_event_json_file={events.name}",
        ]
        command += shlex.split(os.environ.get("TREECOMM_BAZEL_FLAGS", "")) + arguments + REASONS
        if subprocess.run(command, cwd=ROOT, env=os.environ | chosen).returncode != 0:
            sys.exit("treecomm: Bazel could not build the libraries")
        built = [
            Path(unquote(urlparse(file["uri"]).path))
            for line in Path(events.name).read_text().splitlines()
            for file in json.loads(line).get("namedSetOfFiles", {}).get("files", [])
        ]
    libraries = {path.name: path for path in built if path.suffix in (".so", ".left_out")}
    if "_core.so" not in libraries:
        sys.exit(f"treecomm: {sys.executable} needs NumPy 2, and Python.h of its development files")
    return libraries


def build_in_place(startup_flags: list[str], flags: list[str], folders: dict[str, Path]) -> None:
    libraries = build_libraries(startup_flags, [*flags, *folders])
    for target, folder in folders.items():
        name = target.partition(":")[2]
        # A new file, since a running process may have the old one mapped.
        (folder / name).unlink(missing_ok=True)
        if name in libraries:
            (folder / name).write_bytes(libraries[name].read_bytes())
    for name, path in libraries.items():
        if name.endswith(".left_out"):
            (PACKAGE / name).write_bytes(path.read_bytes())


def pdm_build_initialize(context: Any) -> None:
    """Claims no manylinux tag for a wheel. Only tools/python/release makes one that earns it."""
    context.config_settings.setdefault("--plat-name", sysconfig.get_platform())


def pdm_build_update_files(context: Any, files: MutableMapping[str, Path]) -> None:
    """Adds to the files of an archive. It is not called for the metadata alone."""
    if context.target == "sdist":
        if not (ROOT / ".git").exists():
            sys.exit(f"treecomm: an sdist is made from a git checkout, and {ROOT} is none")
        tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
        files.clear()
        files.update({name: ROOT / name for name in tracked.split("\0") if name})
    elif context.target == "editable":
        build_in_place(SHORT_LIVED, [], LIBRARIES)
    else:
        libraries = build_libraries(SHORT_LIVED, list(LIBRARIES))
        files.update({f"treecomm/{name}": path for name, path in libraries.items()})


def pdm_build_finalize(context: Any, artifact: Path) -> None:
    """pip deletes the copy that it makes of an sdist or a git URL. Bazel's outputs go with it."""
    temporary = Path(tempfile.gettempdir()).resolve()
    in_pips_copy = any(p.parent == temporary and p.match("pip-*") for p in (ROOT, *ROOT.parents))
    if context.target == "wheel" and in_pips_copy:
        command = [str(ROOT / "tools/bazel"), *SHORT_LIVED, "clean", "--expunge"]
        subprocess.run(command, cwd=ROOT, check=False)


if __name__ == "__main__":
    build_in_place([], sys.argv[1:], LIBRARIES | TEST_LIBRARIES)
