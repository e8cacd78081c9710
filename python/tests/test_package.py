"""The stubs, the docstrings, and the code in docs/python.md."""

import ast
import re
import sys
from pathlib import Path

import pytest
import treecomm
from processes import run_all
from treecomm import _core

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs/python.md"


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_stubs_describe_the_native_module():
    pytest.importorskip("nanobind")
    # In a new process, since torch.compile changes the native classes of this one.
    script = "import runpy, sys; print(runpy.run_path(sys.argv[1])['generate']())"
    generated = run_all([([sys.executable, "-c", script, ROOT / "tools/python/stubs.py"], {})])
    stubs = Path(_core.__file__).with_name("_core.pyi").read_text()
    assert ast.unparse(ast.parse(stubs)) == ast.unparse(ast.parse(generated)), (
        "run tools/python/stubs"
    )


@pytest.mark.parametrize("name", treecomm.__all__)
def test_everything_public_has_a_docstring(name):
    value = getattr(treecomm, name)
    assert value.__doc__
    for member in public(vars(value)) if value.__module__ == _core.__name__ else ():
        native = getattr(value, member)
        assert native.__doc__ if isinstance(native, property) else native.__nb_signature__[0][1]


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text())
    assert snippets
    names = {"__name__": __name__}
    for snippet in snippets:
        exec(snippet, names)


def test_the_manual_lists_the_unchecked_and_the_prepared_operations():
    def listed(pattern):
        return set(re.findall(r"`(\w+)`", re.search(pattern, MANUAL.read_text(), re.DOTALL)[1]))

    methods = vars(treecomm.Communicator)
    prepared = {name for name in methods if name.startswith("prepare_")}
    unchecked = {
        name
        for name in public(methods) - prepared
        if callable(methods[name]) and " check: " in methods[name].__nb_signature__[0][0]
    }
    assert listed(r"\| `check=False` \|(.*?)\|") == unchecked
    assert {f"prepare_{name}" for name in listed(r"`prepare_` form:(.*?)\.")} == prepared
