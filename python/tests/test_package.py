"""The stubs, the docstrings, and the code in docs/python.md."""

import ast
import re
from pathlib import Path

import pytest
import treecomm
from treecomm import _core

STUBS = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
MANUAL = Path(__file__).parents[2] / "docs/python.md"


def form(function):
    """The names, kinds and defaults of a function's arguments."""
    a = function.args
    defaults = [default and ast.literal_eval(default) for default in a.defaults + a.kw_defaults]
    return [x.arg for x in a.args], [x.arg for x in a.kwonlyargs], defaults


def native_form(function):
    signature, _, defaults = function.__nb_signature__[0]
    signature = re.sub(r"\\=?(\d+)", lambda number: repr(defaults[int(number[1])]), signature)
    signature = signature.replace("Ellipsis", "...")
    return form(ast.parse(f"{signature}: ...").body[0])


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_stubs_describe_the_native_module():
    def check(stubs, owner):
        defined = [node for node in stubs.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
        assert public(node.name for node in defined) == public(vars(owner))
        for node in defined:
            native = vars(owner)[node.name]
            if isinstance(node, ast.ClassDef):
                check(node, native)
            elif not isinstance(native, property) and node.name != "__contains__":
                names, keywords, defaults = native_form(native)
                if "async_op: Literal[True]" in ast.unparse(node):  # The second overload.
                    defaults[-1] = None
                assert form(node) == (names, keywords, defaults), node.name

    check(STUBS, _core)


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
        if callable(methods[name]) and "check" in native_form(methods[name])[1]
    }
    assert listed(r"\| `check=False` \|(.*?)\|") == unchecked
    assert {f"prepare_{name}" for name in listed(r"`prepare_` form:(.*?)\.")} == prepared
