"""Nested arrays, read by attribute."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from holdover.errors import suggest
from holdover.trees import flatten


class Tree:
    """A read-only view of nested mappings: `tree.bn.mean`, or `tree["bn"]["mean"]`.

    It has no public methods, so that none can hide a layer called `values` or `keys`.
    """

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self.__entries = entries

    def __getitem__(self, name: str) -> Any:
        entry = self.__entries[name]
        return Tree(entry) if isinstance(entry, Mapping) else entry

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Tree__")):  # Copy and pickle ask before __init__ has run.
            raise AttributeError(name)
        if name not in self:
            hint = suggest(name, self) if len(self) else "there is nothing here"
            raise AttributeError(f"nothing is called {name}; {hint}")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__entries)

    def __contains__(self, name: object) -> bool:
        return name in self.__entries

    def __len__(self) -> int:
        return len(self.__entries)

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        lines = [
            f"{name}: {getattr(leaf, 'dtype', type(leaf).__name__)}{list(np.shape(leaf))}"
            for name, leaf in named_leaves(self.__entries)
        ]
        return "\n".join(lines) or "(empty)"


def buffers(variables: Mapping[str, Any]) -> Tree:
    """The `batch_stats` of any Flax model's variables, by attribute: `buffers(v).bn.mean`.

    Args:
        variables: The collections, as `model.init` or `run.variables` gives them.
    """
    return Tree(variables.get("batch_stats", {}))


def named_leaves(entries: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    flat = flatten(entries).items()
    return ((name, leaf) for name, leaf in flat if not isinstance(leaf, Mapping | None))
