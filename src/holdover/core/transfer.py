"""Putting another run's weights and buffers into a first state, for any task."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization

from holdover.core.task import State, Variables, averaged, live
from holdover.trees import flatten


class Transfer(NamedTuple):
    taken: dict[str, np.ndarray]  # by dotted name, such as params.conv1.kernel
    anew: list[str]  # the names that keep their first values

    @property
    def parameters(self) -> int:
        return sum(x.size for name, x in self.taken.items() if name.startswith("params."))


def match(source: Variables, target: Variables, held_back: Collection[str] = ()) -> Transfer:
    """Matches by name and shape. `target` needs to hold no data.

    A layer is taken whole or not at all, since a bias or a running mean is of no use beside
    another kernel. The layers in `held_back`, and those inside them, are not taken.
    """
    offered, wanted = _arrays(averaged(source)), _arrays(target)
    misfits = {
        _layer_of(name)
        for name, leaf in wanted.items()
        if name not in offered or offered[name].shape != leaf.shape
    }
    inside = tuple(f"{layer}." for layer in held_back)
    anew = [
        name
        for name in wanted
        if _layer_of(name) in misfits or f"{name.partition('.')[2]}.".startswith(inside)
    ]
    return Transfer({name: offered[name] for name in wanted if name not in anew}, anew)


def transferred(state: State, transfer: Transfer) -> State:
    """The state with the taken arrays in its variables, and in every copy that it holds of them.

    A copy, such as an average or a target network, is recognised by its values, which in a first
    state still equal those of the variables. So no task has to say where its copies are.
    """
    model, trainer = map(serialization.to_state_dict, (state.model, state.trainer))
    old = live(model)
    new = jax.tree.map_with_path(lambda path, leaf: transfer.taken.get(_dotted(path), leaf), old)
    pairs = [pair for pair in _subtrees(old, new) if any(map(np.any, jax.tree.leaves(pair[0])))]
    # A constant array, such as a scale of 1, occurs in many layers, so its values identify nothing.
    arrays = zip(*map(jax.tree.leaves, (old, new)), strict=True)
    lone = [
        (before, after)
        for before, after in arrays
        if np.size(before) and np.any(before != np.ravel(before)[0])
    ]

    def updated(tree: Any) -> Any:
        # An optimiser's moments have the same names and shapes as a copy, but are all zero.
        if not isinstance(tree, Mapping):
            return next((after for before, after in lone if np.array_equal(tree, before)), tree)
        copied = (after for before, after in pairs if _is_copy(tree, before))
        return next(copied, None) or {name: updated(part) for name, part in tree.items()}

    def restored(like: Any, entries: Any) -> Any:
        filled = serialization.from_state_dict(like, entries)
        return jax.tree.map(lambda x, first: jnp.array(x, first.dtype), filled, like)

    return state.replace(
        model=restored(state.model, updated(model) | new),
        trainer=restored(state.trainer, updated(trainer)),
    )


def layers_of(names: Collection[str]) -> list[str]:
    return list(dict.fromkeys(map(_layer_of, names)))


def _layer_of(name: str) -> str:
    """`bn1` for both params.bn1.scale and batch_stats.bn1.mean. A lone array is its own layer."""
    inside = name.partition(".")[2]
    return inside.rpartition(".")[0] or inside


def _arrays(variables: Variables) -> dict[str, Any]:
    flat = flatten(serialization.to_state_dict(live(variables)))
    return {name: leaf for name, leaf in flat.items() if hasattr(leaf, "shape")}


def _dotted(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _subtrees(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(old, Mapping):
        yield old, new
        for name in old:
            yield from _subtrees(old[name], new[name])


def _is_copy(tree: Mapping[str, Any], of: Mapping[str, Any]) -> bool:
    if tree.keys() != of.keys():
        return False
    ours, theirs = flatten(tree), flatten(of)
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)
