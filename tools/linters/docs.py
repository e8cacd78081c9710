"""docs.py FILE.md...: checks that pages show only what exists, for tools/lint.

Each paragraph of a C++ block must stand in a source file that Bazel builds, whatever its spacing
and comments. Links must lead to a file and a heading, and commands to a script and a target.
Python blocks are run by the package's tests.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def _squeeze(code: str) -> str:
    return re.sub(r"\s+", "", re.sub(r"//.*", "", code))


def _sources() -> str:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cc", "*.h"]
    paths = map(Path, subprocess.check_output(command, text=True).splitlines())
    return "\n".join(_squeeze(path.read_text()) for path in paths if path.exists())


def _anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", _BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _check_links(page: Path) -> Iterator[str]:
    prose = re.sub(r"`[^`\n]*`", "", _BLOCK.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            yield f"the link {link} leads nowhere"


def _check_commands(block: str) -> Iterator[str]:
    for script in re.findall(r"(?<![\w/:.-])(?:tools|tests|bench|examples|\.ci)/[\w/.]+", block):
        if not Path(script).exists():
            yield f"there is no {script}"
    for package, name in re.findall(r"(?<![\w@-])//([\w/]+):(\w+)", block):
        build = Path(package, "BUILD")
        if not build.exists() or f'"{name}"' not in build.read_text():
            yield f"there is no target //{package}:{name}"


def _check(page: Path, sources: str) -> Iterator[str]:
    yield from _check_links(page)
    for language, block in _BLOCK.findall(page.read_text()):
        if language == "sh":
            yield from _check_commands(block)
        elif language == "cpp":
            for paragraph in block.split("\n\n"):
                if _squeeze(paragraph) not in sources:
                    yield f"no source file has this code:\n{paragraph}"


def main(*pages: str) -> int:
    sources = _sources()
    problems = [f"{page}: {problem}" for page in pages for problem in _check(Path(page), sources)]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
