"""Writes python/treecomm/_core.pyi, the types of the native module. Run tools/python/stubs.

nanobind's stubgen gives the names, the defaults, and the types that C++ declares. Most arguments
are declared there as any object, so that a bad one becomes an error on every rank. Their types are
in the tables below. A pattern file of stubgen's could only replace whole signatures.
"""

import ast
import copy
import importlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from nanobind.stubgen import StubGen

STUBS = Path(__file__).resolve().parents[2] / "python/treecomm/_core.pyi"

HEADER = """\
# The types of python/native, as tools/python/stubs writes them. help() has the docstrings.

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Literal, overload

from ._placements import Partial, Replicate, Shard
from ._reports import Stats
from ._simulator import Fault
from ._types import Layouts, Timeout, Tree

"""

# These aliases include None. Any other type gains it where the argument's default is None.
WITH_NONE = {"Any", "Layouts", "Timeout", "Tree"}

# By the argument's name, or by "function.name" or "Class.function.name", which come first.
# `prepare_x` takes those of `x`.
ARGUMENTS = {
    # Communicator
    "all_gather.out": "Sequence[Tree]",
    "all_gather_concat.order": "Literal['rank', 'interleaved']",
    "all_to_all.out": "Sequence[Tree]",
    "args": "Tree",
    "color": "int | None",
    "default_op": "str",
    "dim": "Tree",
    "documents": "Any",
    "dst": "Layouts",
    "fills": "Tree",
    "gather.out": "Sequence[Tree]",
    "global_shapes": "Tree",
    "grad": "bool",
    "groups": "int",
    "have": "Tree",
    "heads": "Sequence[int]",
    "layouts": "Layouts",
    "length": "int",
    "lists": "Literal['tree', 'rows']",
    "local": "Callable[[Tree], Tree]",
    "missing": "Literal['error', 'skip']",
    "op": "Tree",
    "order": "Literal['balanced', 'zigzag', 'interleaved']",
    "out": "Tree",
    "output_layout": "Layout",
    "output_schema": "Tree",
    "pad": "Tree",
    "progress": "Callable[[int, int], object]",
    "queries": "Any",
    "query_heads": "int",
    "root": "int",
    "seq_dim": "int",
    "sizes": "Sequence[int]",
    "split": "SequenceSplit",
    "src": "Layouts",
    "timeout": "Timeout",
    "timeout.value": "float | timedelta",
    "tree": "Tree",
    "trees": "Sequence[Tree]",
    "unused": "Literal['error', 'ignore']",
    "want": "Tree",
    "wanted": "Callable[[Layout], Layouts]",
    "weight": "Tree",
    # The other public classes
    "Mesh.__init__.names": "Sequence[str]",
    "Mesh.__init__.ranks": "Any",
    "SequenceSplit.__init__.sizes": "Iterable[int]",
    "cu_seqlens": "Any",
    "dims": "str | int | Sequence[str | int]",
    "global_shape": "Iterable[int]",
    "path": "str | PathLike[str]",
    "placements": "Iterable[Shard | Replicate | Partial]",
    "shard_order": "Mapping[int, Sequence[int]]",
    # For the package itself
    "allocate": "Callable[[int], tuple[Any, int]]",
    "arguments": "list[bytes]",
    "callback": "Callable[[], object]",
    "connect": "Callable[..., tuple[Any, Any]]",
    "current_stream": "Callable[[], int]",
    "deal_heads.groups": "int | None",
    "deal_heads.query_heads": "int | None",
    "faults": "Iterable[Fault]",
    "handle": "int | None",
    "leaves": "Iterable[Any]",
    "open_gloo.timeout": "float",
    "operands": "list[bytes]",
    "parts": "Tree",
    "run": "Callable[[Communicator], str | None]",
    "seed": "int | None",
    "share_id": "Callable[[bytes], bytes]",
    "staging_bytes": "int | None",
    "tensors": "Sequence[tuple[int, bool]]",
    "trace": "Trace | None",
}

# By "function" or "Class.function". Any other operation gives a tree, and a `prepare_x` a Prepared.
RESULTS = {
    # Communicator
    "all_gather": "list[Tree]",
    "all_to_all": "list[Tree]",
    "backend": "str",
    "barrier": "None",
    "device": "str",
    "dispatch": "tuple[Tree, SequenceSplit]",
    "duplicate": "Communicator",
    "gather": "list[Tree] | None",
    "history": "str",
    "neighbours": "list[int]",
    "scatter": "tuple[Tree, SequenceSplit]",
    "send": "None",
    "split": "Communicator | None",
    "stats": "Stats",
    "synchronize": "None",
    "to_device": "Tree",
    "transfer": "Any",
    # The other public classes
    "Layout.box": "tuple[tuple[int, ...], tuple[int, ...]] | None",
    "Layout.placements": "tuple[Shard | Replicate | Partial, ...]",
    "Layout.shard_order": "dict[int, list[int]]",
    "Mesh.coordinates": "tuple[int, ...] | None",
    "Mesh.names": "tuple[str, ...]",
    "Mesh.ranks": "tuple[int, ...]",
    "Mesh.shape": "tuple[int, ...]",
    "Prepared.result": "Tree",
    "SequenceSplit.documents": "tuple[int, ...] | None",
    "SequenceSplit.order": "Literal['balanced', 'zigzag', 'interleaved', 'sizes']",
    "SequenceSplit.ranges": "list[range]",
    "SequenceSplit.sizes": "list[int]",
    "Trace.to_json": "str",
    "Work.get_future": "Any",
    "Work.wait": "Tree",
    # For the package itself
    "HostTransport.shared_memory_failure": "str",
    "Structure.paths": "list[tuple[str | int, ...]]",
    "Structure.unflatten": "Tree",
    "deal_heads": "list[list[list[int]]]",
    "explain": "tuple[Any, ...]",
    "explain_command": "str",
    "flatten": "tuple[list[Any], Structure]",
    "parse_layouts": "Callable[[tuple[Any, ...], str, int], Layout]",
}

# Type checkers know these, or have no use for them.
OMITTED = {"__copy__", "__deepcopy__", "__eq__", "__hash__", "__repr__", "__str__"}


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def is_vague(annotation: ast.expr | None) -> bool:
    """Whether C++ declared any object, or a container of any."""
    vague = r"(object|tuple|list|dict|Callable|Iterable|Sequence)( \| None)?"
    return annotation is not None and re.fullmatch(vague, ast.unparse(annotation)) is not None


def look_up(table: dict[str, str], names: list[str], default: str | None = None) -> str:
    """The entry for the longest tail of a dotted name."""
    tails = (".".join(names[start:]) for start in range(len(names)))
    found = next((table[tail] for tail in tails if tail in table), default)
    if found is None:
        sys.exit(f"{__file__} needs the type of {'.'.join(names)}")
    return found


def arguments_of(function: ast.FunctionDef) -> Iterator[tuple[ast.arg, ast.expr | None]]:
    """Each with its default."""
    given = function.args
    positional = given.posonlyargs + given.args
    required = [None] * (len(positional) - len(given.defaults))
    defaults = [*required, *given.defaults, *given.kw_defaults]
    return zip(positional + given.kwonlyargs, defaults, strict=True)


def overload(function: ast.FunctionDef, async_op: bool) -> ast.FunctionDef:
    """An operation for one value of its last argument, `async_op`."""
    made = copy.deepcopy(function)
    made.decorator_list = [expression("overload")]
    made.args.kwonlyargs[-1].annotation = expression(f"Literal[{async_op}]")
    if async_op:
        made.args.kw_defaults[-1] = None
        made.returns = expression("Work")
    return made


def refine_function(function: ast.FunctionDef, scope: list[str]) -> list[ast.FunctionDef]:
    names = [*scope, function.name.removeprefix("prepare_")]
    for argument, default in arguments_of(function):
        if argument.arg == "arg":  # nanobind's name for one that has none.
            argument.arg = "value"
        if is_vague(argument.annotation):
            known = look_up(ARGUMENTS, [*names, argument.arg])
            if default and ast.unparse(default) == "None" and known not in WITH_NONE:
                known += " | None"
            argument.annotation = expression(known)
    if not is_vague(function.returns) and ".".join(names) not in RESULTS:
        return [function]

    keywords = [argument.arg for argument in function.args.kwonlyargs]
    if function.name.startswith("prepare_"):
        result = "Prepared"
    else:
        result = look_up(RESULTS, names, "Tree" if "timeout" in keywords else None)
    function.returns = expression(result)
    # A tree may be anything, and so a Work too.
    if "async_op" in keywords and result not in ("Any", "Tree"):
        return [overload(function, async_op=False), overload(function, async_op=True)]
    return [function]


def refine(nodes: list[ast.stmt], scope: list[str]) -> list[ast.stmt]:
    """The classes and functions among these, with exact types."""
    refined: list[ast.stmt] = []
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            node.body = refine(node.body, [*scope, node.name])
            refined.append(node)
        elif isinstance(node, ast.FunctionDef) and node.name not in OMITTED:
            refined += refine_function(node, scope)
    return refined


def generate() -> str:
    """The stubs of the module that is built, not yet formatted."""
    module = importlib.import_module("treecomm._core")
    generator = StubGen(module, include_docstrings=False, include_private=True)
    generator.put(module)
    plain = ast.parse(generator.get().replace("= Ellipsis", "= ..."))
    return HEADER + ast.unparse(ast.Module(refine(plain.body, []), []))


if __name__ == "__main__":
    STUBS.write_text(generate())
