"""The package's build backend: Bazel builds the libraries, and this packs them.

The MPI and NCCL libraries are included if this machine can build them and $TREECOMM_WITHOUT does
not name them. A file with the reason takes the place of each that is not. $TREECOMM_BAZEL_FLAGS
adds flags. Run as a script, it puts the libraries beside the package's source instead.
"""

from __future__ import annotations

import base64
import hashlib
import importlib.util
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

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
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STEM = f"{PROJECT['name']}-{PROJECT['version']}"


def build_libraries(startup_flags: list[str], arguments: list[str]) -> dict[str, bytes]:
    """Builds for the Python that is running, and returns each library and reason by name."""
    nanobind = importlib.util.find_spec("nanobind")
    if nanobind is None or nanobind.origin is None:
        sys.exit("treecomm: the build needs nanobind")
    chosen = {
        "TREECOMM_PYTHON": sys.executable,
        "TREECOMM_NANOBIND": str(Path(nanobind.origin).parent),
    }
    with tempfile.NamedTemporaryFile("r") as events:
        command = [str(ROOT / "tools/bazel"), *startup_flags, "build"]
        command += [
            "--skip_incompatible_explicit_targets",
            # pip puts nanobind under /tmp, which Bazel's sandbox would hide.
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
    libraries = {
        path.name: path.read_bytes() for path in built if path.suffix in (".so", ".left_out")
    }
    if "_core.so" not in libraries:
        sys.exit(f"treecomm: {sys.executable} has no Python.h; install its development files")
    return libraries


def _metadata() -> bytes:
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {PROJECT['name']}",
        f"Version: {PROJECT['version']}",
        f"Summary: {PROJECT['description']}",
        f"Requires-Python: {PROJECT['requires-python']}",
    ]
    for extra, requirements in PROJECT["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f'Requires-Dist: {each}; extra == "{extra}"' for each in requirements]
    return "".join(f"{line}\n" for line in lines).encode()


def _record(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    python = "cp" + sysconfig.get_config_var("py_version_nodot")
    platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    tag = f"{python}-{python}{sys.abiflags}-{platform}"
    info = f"{STEM}.dist-info"

    # A server that starts for pip's temporary checkout should not stay for hours.
    libraries = build_libraries(["--max_idle_secs=30"], list(LIBRARIES))
    files = {f"treecomm/{name}": data for name, data in libraries.items()}
    for path in sorted(PACKAGE.iterdir()):
        if path.suffix in (".py", ".pyi", ".typed"):
            files[f"treecomm/{path.name}"] = path.read_bytes()
    files[f"{info}/LICENSE"] = (ROOT / "LICENSE").read_bytes()
    files[f"{info}/METADATA"] = _metadata()
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: treecomm\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    record = "".join(_record(name, data) for name, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    wheel = f"{STEM}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, wheel), "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return wheel


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    """The files that git tracks."""
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    sdist = f"{STEM}.tar.gz"
    with (
        tarfile.open(Path(sdist_directory, sdist), "w:gz") as archive,
        tempfile.NamedTemporaryFile() as metadata,
    ):
        for name in filter(None, tracked.split("\0")):
            archive.add(ROOT / name, f"{STEM}/{name}")
        Path(metadata.name).write_bytes(_metadata())
        archive.add(metadata.name, f"{STEM}/PKG-INFO")
    return sdist


def develop(flags: list[str]) -> None:
    folders = LIBRARIES | TEST_LIBRARIES
    libraries = build_libraries([], [*flags, *folders])
    for target, folder in folders.items():
        name = target.partition(":")[2]
        # A new file, since a running process may have the old one mapped.
        (folder / name).unlink(missing_ok=True)
        if name in libraries:
            (folder / name).write_bytes(libraries[name])
    for name, data in libraries.items():
        if name.endswith(".left_out"):
            (PACKAGE / name).write_bytes(data)


if __name__ == "__main__":
    develop(sys.argv[1:])
