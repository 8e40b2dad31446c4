"""A Flax NNX module as a Linen one, so that the rest of Holdover meets one kind of module."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from holdover.core.modules import call, wanted_by
from holdover.errors import UserError


class FromNnx(nn.Module):
    """Each `nnx.Param` lies in `params` and every other variable in `batch_stats`, by its path.

    Random streams are not stored: they are seeded anew from Linen's `dropout` stream in each call.
    So are the `rngs` of a method that takes them.

    Attributes:
        make: Builds the module. It gets `rngs` and `dtype` if it takes them.
        dtype: What to compute in, or None to leave that to the module.
    """

    make: Callable[..., nnx.Module]
    dtype: DTypeLike | None = None

    def __call__(self, *inputs: Any, train: bool = False) -> Any:
        return self._run("__call__", inputs, train)

    def features(self, *inputs: Any) -> Any:
        return self._run("features", inputs, False)

    def _run(self, method: str, inputs: tuple[Any, ...], train: bool) -> Any:
        if self.is_initializing():
            self._store(self._build(self.make_rng("params")), ("params", "batch_stats"))
        key = self.make_rng("dropout") if train else jax.random.key(0)
        module = self._restored(key)
        if not inspect.ismethod(getattr(module, method, None)):
            raise UserError(f"model: give {type(module).__name__} a method `{method}`")
        (module.train if train else module.eval)()
        bound = getattr(module, method)
        bound = partial(bound, **wanted_by(bound, {"rngs": nnx.Rngs(key)}))
        outputs = call(bound, *inputs, train=train)
        if train and self.is_mutable_collection("batch_stats"):
            self._store(module, ("batch_stats",))
        return outputs

    def _build(self, key: jax.Array) -> nnx.Module:
        offered = {"rngs": nnx.Rngs(key)} | ({} if self.dtype is None else {"dtype": self.dtype})
        arguments = wanted_by(self.make, offered)
        if "dtype" in offered.keys() - arguments:
            raise UserError("precision: pass your NNX class, and give it an argument `dtype`")
        module = self.make(**arguments)
        # NNX takes an attribute such as `jnp.ones(64)` for data, but not while it is being traced.
        for node in [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.Pytree)]:
            for name, value in list(vars(node).items()):
                if isinstance(value, jax.core.Tracer):
                    setattr(node, name, nnx.data(value))
        return module

    def _restored(self, key: jax.Array) -> nnx.Module:
        graph, state = nnx.split(nnx.eval_shape(lambda: self._build(jax.random.key(0))))
        stored = flatten_dict({name: dict(part) for name, part in self.variables.items()})
        filled = []
        for number, (path, variable) in enumerate(nnx.to_flat_state(state)):
            if isinstance(variable, nnx.RngKey):
                value = jax.random.split(jax.random.fold_in(key, number), _value(variable).shape)
            elif isinstance(variable, nnx.RngCount):
                value = jnp.zeros_like(_value(variable))
            else:
                value = stored[_collection(variable), *map(str, path)]
            is_variable = isinstance(variable, nnx.Variable)
            filled.append((path, variable.replace(value) if is_variable else value))
        return nnx.merge(graph, nnx.from_flat_state(filled))

    def _store(self, module: nnx.Module, collections: tuple[str, ...]) -> None:
        flat = {
            (_collection(variable), *map(str, path)): _value(variable)
            for path, variable in nnx.to_flat_state(nnx.state(module, nnx.Not(nnx.RngState)))
        }
        for collection in collections:
            for name, part in unflatten_dict(flat).get(collection, {}).items():
                self.put_variable(collection, name, part)


def is_module(thing: Any) -> bool:
    return isinstance(thing, nn.Module | nnx.Module)


def as_linen(thing: Any) -> nn.Module:
    """From a Linen or an NNX module, or from a class or a function that makes one."""
    if isinstance(thing, nnx.bridge.ToLinen):
        return FromNnx(partial(thing.nnx_class, *thing.args, **thing.kwargs))
    if isinstance(thing, nn.Module):
        return thing
    if isinstance(thing, nnx.Module):  # It has its first weights already.
        return FromNnx(partial(nnx.merge, *nnx.split(thing), copy=True))
    if not callable(thing):
        raise UserError(f"expected a Flax module such as MyNet(), not {thing!r}")
    if wanted_by(thing, {"rngs": None}):
        return FromNnx(thing)
    made = thing()
    if not is_module(made):
        raise UserError(f"expected a Flax module such as MyNet(), not {made!r}")
    return as_linen(made)


def _collection(variable: Any) -> str:
    return "params" if isinstance(variable, nnx.Param) else "batch_stats"


def _value(variable: Any) -> Any:
    return variable.get_value() if isinstance(variable, nnx.Variable) else variable
