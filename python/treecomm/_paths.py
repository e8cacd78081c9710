"""Trees as flat dicts from path to leaf, and trees of options that are a prefix of another."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._errors import make_error
from ._types import Tree

Path = tuple[Any, ...]

# As in core/base/limits.h.
_MAX_DEPTH = 128
_MAX_LEAVES = 1_000_000
_MAX_NODES = 4_000_000
# A tree of options that is larger than this is measured before a walk goes on.
_USUAL_NODES = 20_000


def nest(leaves: Mapping[Path, Any]) -> Tree:
    """Nested dicts with these leaves, so that an operation's errors name them as the caller did."""
    if () in leaves:
        return leaves[()]
    root: dict[Any, Any] = {}
    for path, leaf in leaves.items():
        node = root
        for key in path[:-1]:
            node = node.setdefault(key, {})
        node[path[-1]] = leaf
    return root


def leaf_at(tree: Tree, path: Path) -> Any:
    """A leaf of what `nest` made, or of an operation's result for that."""
    for key in path:
        tree = tree[key]
    return tree


def name_of(path: Path) -> str:
    return (
        "".join(f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in path) or "the root"
    )


def _children(node: Tree) -> Mapping[Any, Tree] | None:
    if isinstance(node, Mapping):
        return node
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if dataclasses.is_dataclass(node) and not callable(node):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def check_size(tree: Tree) -> None:
    """Refuses a tree of options that is past a limit, in time that follows its memory."""
    known: dict[int, tuple[Tree, int, int]] = {}

    def count(node: Tree, depth: int) -> tuple[int, int]:
        if id(node) not in known:
            if (children := _children(node)) is None:
                return 1, 1
            if depth >= _MAX_DEPTH:
                raise past(f"{_MAX_DEPTH} levels of depth")
            counts = [count(child, depth + 1) for child in children.values()]
            known[id(node)] = node, sum(c[0] for c in counts), 1 + sum(c[1] for c in counts)
        return known[id(node)][1:]

    def past(limit: str) -> Exception:
        return make_error(f"an option is past the limit of {limit}", "RESOURCE_EXHAUSTED")

    leaves, nodes = count(tree, 0)
    if leaves > _MAX_LEAVES:
        raise past(f"{_MAX_LEAVES} leaves")
    if nodes > _MAX_NODES:
        raise past(f"{_MAX_NODES} leaves and containers")


class Prefix:
    """One value for a whole tree, or a tree of values for its subtrees."""

    def __init__(self, tree: Tree, is_value: Callable[[Any], bool] = lambda node: False) -> None:
        self.values: dict[Path, Any] = {}
        pending: list[tuple[Path, Tree]] = [((), tree)]
        visited = 0
        while pending:
            path, node = pending.pop()
            if (visited := visited + 1) == _USUAL_NODES:
                check_size(tree)
            # A tree that contains itself ends here too, in a value that its user refuses.
            children = None if is_value(node) or len(path) > _MAX_DEPTH else _children(node)
            if children is None:
                self.values[path] = node
                if len(path) > _MAX_DEPTH:
                    break
            else:
                pending += [((*path, key), child) for key, child in children.items()]

    def at(self, path: Path) -> Any:
        """None for a leaf that no value reaches."""
        if () in self.values:
            return self.values[()]
        for depth in range(1, len(path) + 1):
            if path[:depth] in self.values:
                return self.values[path[:depth]]
        return None

    def stray(self, paths: Iterable[Path]) -> Path | None:
        """The place of a value that reaches none of these leaves."""
        unused = {path for path, value in self.values.items() if path and value is not None}
        for path in paths if unused else ():
            unused.difference_update(path[:depth] for depth in range(len(path) + 1))
        return min(unused, key=name_of, default=None)
