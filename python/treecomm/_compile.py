"""Makes operations traceable once PyTorch's compiler is imported, before or after treecomm.

docs/compile.md says what traces. This file imports nothing of PyTorch, and a program that never
loads the compiler keeps the native methods as they are. The other parts are:

    _compile_hooks       sends Dynamo from a native method to its traced form
    _compile_methods     the traced forms, which each make one call of an operator
    _compile_split       a SequenceSplit whose numbers may be symbolic
    _compile_layouts     meshes and layouts as constants
    _compile_arguments   trees and options as an operator's arguments, and back
    _compile_operators   the custom operators, which make the eager calls
    _compile_results     the shapes and dtypes that they promise to the compiler
"""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._errors import describe, warn

_COMPILER = "torch._dynamo"


def _install_hooks() -> None:
    try:
        from . import _compile_hooks

        _compile_hooks.install()
    except Exception as error:  # Eager calls, and the import that led here, must go on working.
        warn(f"torch.compile will break its graph at each call: {describe(error)}")


class _NotifyingLoader:
    """The compiler's own loader, and then the hooks."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _install_hooks()


class _CompilerFinder:
    """An entry of sys.meta_path that waits for the compiler, and finds nothing by itself."""

    def __init__(self) -> None:
        self._asking_others = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _COMPILER or self._asking_others:
            return None
        self._asking_others = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._asking_others = False
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec.loader)
        return spec  # type: ignore[no-any-return]


if sys.modules.get(_COMPILER) is not None:
    _install_hooks()
else:
    sys.meta_path.insert(0, _CompilerFinder())
