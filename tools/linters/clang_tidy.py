"""clang_tidy.py CLANG_TIDY CACHE_DIRECTORY FILE...: runs clang-tidy for tools/lint.

A header is checked through the sources that include it, or alone if none of them does. A file that
passed is not checked again until it, a file that it includes, its flags or the checks change.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compile_flags import COMMON_HEADERS, Build, describe_build

_DIAGNOSTIC_START = re.compile(r"^(?=\S+:\d+:\d+: (?:error|warning): )", re.MULTILINE)
_PRECOMPILED = "common_headers.pch"


@dataclass
class Result:
    inputs: list[str]  # The file and all that it includes.
    diagnostics: list[str]
    cached: bool = False


@functools.cache
def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""


def _language_flags() -> list[str]:
    """conda-forge's Clang must be pointed at the system's standard library."""
    libgcc = Path(subprocess.check_output(["g++", "-print-libgcc-file-name"], text=True).strip())
    return [
        "-xc++",
        "-std=c++20",
        "-w",
        "--no-default-config",
        "--sysroot=/",
        f"--target={libgcc.parent.parent.name}",
        f"--gcc-install-dir={libgcc.parent}",
        "-DHWY_COMPILE_ONLY_STATIC",  # Read each Highway kernel once, not once per target.
    ]


class Checker:
    """Runs in a directory of links, so that paths, and with them the cache, suit any checkout."""

    def __init__(self, clang_tidy: str, cache: Path, build: Build, root: Path) -> None:
        self._command = [clang_tidy, "--quiet", "--config-file=treecomm/.clang-tidy"]
        self._language_flags = _language_flags()
        self._cache = cache
        self._build = build
        self._root = root
        self._start = time.time()
        cache.mkdir(parents=True, exist_ok=True)
        for name, target in build.links.items():
            (root / name).symlink_to(target)

    def precompile(self, clang: Path) -> None:
        """Parses the common headers once, which is most of what a file would cost."""
        flags = self._language_flags + self._build.flags_for(COMMON_HEADERS)
        output = ["-fpch-instantiate-templates", "-o", _PRECOMPILED]
        source = ["-xc++-header", f"treecomm/{COMMON_HEADERS}"]
        subprocess.run([clang, *flags, *output, *source], cwd=self._root, check=True)

    def check(self, file: str) -> Result:
        flags = self._language_flags + self._build.flags_for(file)
        command = [*self._command, f"treecomm/{file}", "--", *flags, "-include-pch", _PRECOMPILED]
        key = json.dumps([command, _digest(Path(".clang-tidy"))])
        record = self._cache / hashlib.sha256(key.encode()).hexdigest()
        if record.exists():
            digests = json.loads(record.read_text())
            if digests == self._digests(list(digests)):
                return Result(list(digests), [], cached=True)

        result = self._run(command, self._root / f"{record.name}.d")
        if not result.diagnostics and not self._edited_meanwhile(result.inputs):
            partial = record.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps(self._digests(result.inputs)))
            partial.replace(record)
        return result

    def _edited_meanwhile(self, paths: list[str]) -> bool:
        return any((self._root / path).stat().st_mtime > self._start for path in paths)

    def _digests(self, paths: list[str]) -> dict[str, str]:
        return {path: _digest(self._root / path) for path in paths}

    def _run(self, command: list[str], depfile: Path) -> Result:
        # clang-tidy drops a plain -MD.
        process = subprocess.run(
            [*command, f"-Wp,-MD,{depfile}"], cwd=self._root, capture_output=True, text=True
        )
        words = depfile.read_text().split()[1:] if depfile.exists() else []
        inputs = [word.removeprefix(f"{self._root}/") for word in words if word != "\\"]
        inputs = [path.removeprefix("./") for path in inputs]
        if process.returncode == 0:
            return Result(inputs, [])
        output = process.stdout or process.stderr or f"failed: {' '.join(command)}\n"
        output = re.sub(rf"(?m)^({re.escape(str(self._root))}/)?(\./)?treecomm/", "", output)
        return Result(inputs, [text for text in _DIAGNOSTIC_START.split(output) if text])


def main(clang_tidy: str, cache: str, *files: str) -> int:
    build = describe_build()
    wanted = [file for file in files if file not in build.incompatible]
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(os.cpu_count()) as pool:
        checker = Checker(clang_tidy, Path(cache), build, Path(root).resolve())
        checker.precompile(Path(clang_tidy).with_name("clang-22"))
        results = list(pool.map(checker.check, [file for file in wanted if file.endswith(".cc")]))
        seen = {path for result in results for path in result.inputs}
        unseen = [file for file in wanted if file.endswith(".h") and f"treecomm/{file}" not in seen]
        results += pool.map(checker.check, unseen)

    # Every source that includes a header repeats the header's diagnostics.
    diagnostics = dict.fromkeys(text for result in results for text in result.diagnostics)
    print("".join(diagnostics), end="")
    cached = sum(result.cached for result in results)
    print(
        f"clang-tidy: {len(results) - cached} runs, {cached} cached, "
        f"{len(files) - len(wanted)} files skipped as incompatible with this machine"
    )
    return 1 if diagnostics else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
