"""The private names of cloudpickle and of Python's importer that Holdover uses."""

import builtins
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from cloudpickle.cloudpickle import _extract_code_globals


def global_names(code: CodeType) -> list[str]:
    """The globals that the code uses. `co_names` would mix them with attributes such as `.seed`."""
    return list(_extract_code_globals(code))


@contextmanager
def noting_imports(names: set[str]) -> Iterator[None]:
    """Adds each module that the block asks for, whether or not it was imported before.

    What such a module imports in turn is left out, since that happens only the first time.
    """
    depth = 0

    def noting(load: Callable[..., Any]) -> Callable[..., Any]:
        def noted(name: str, *arguments: Any, **named: Any) -> Any:
            nonlocal depth
            depth += 1
            try:
                module = load(name, *arguments, **named)
            finally:
                depth -= 1
            if not depth:
                found = getattr(module, "__name__", name)  # `__import__("a.b")` returns a.
                names.add(name if name.startswith(f"{found}.") else found)
            return module

        return noted

    # `from importlib import import_module` has bound that function, which calls this one.
    bootstrap = vars(importlib)["_bootstrap"]
    before = builtins.__import__, bootstrap._gcd_import
    builtins.__import__, bootstrap._gcd_import = map(noting, before)
    try:
        yield
    finally:
        builtins.__import__, bootstrap._gcd_import = before
