"""What tracing a JAX environment shows: whether it is pure, its shapes, and what it computes."""

import hashlib
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from holdover.core import jaxprs
from holdover.core.randomness import is_key
from holdover.errors import UserError, blame
from holdover.rl.envs.jax_libraries import Functions, Result
from holdover.rl.envs.spaces import Part, Spaces

_KEY = jax.ShapeDtypeStruct((2,), jnp.uint32)
_CALLS_TO_THE_HOST = {"pure_callback", "io_callback"}
# JAX keeps a jitted function's traces apart by this, so the second look does not reuse the first.
_SECOND_LOOK = jax.make_user_context(default_value=False)


class Examined(NamedTuple):
    digest: str  # It is equal for environments that compute the same, constants included.
    state: Any  # The shapes and types that every state fits into.


def examine(functions: Functions, spaces: Spaces) -> Examined:
    """Whatever Python draws or counts is fixed by a trace, and so differs in the next one."""

    def attributes() -> list[Any]:
        return jax.tree.leaves(vars(functions.source))

    try:
        with blame("it cannot be traced by JAX"):
            first, before = _look(functions, spaces), attributes()
            with _SECOND_LOOK(True):
                second, after = _look(functions, spaces), attributes()
        if first.digest != second.digest or list(map(id, before)) != list(map(id, after)):
            raise UserError(
                "two calls differ, so it is not pure; keep all that changes in its state and not "
                "in `self`, and draw only from the key that it is given"
            )
    except UserError as error:
        raise UserError(f"env: in {functions.name}, {error}") from error
    return first


def numbers_in(info: Mapping[str, Any]) -> dict[str, jax.Array]:
    """Its numbers and lists of them. Compiled code can return no text."""

    def is_numeric(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_numeric, value))
        return isinstance(value, jax.Array | np.ndarray | np.number | np.bool_ | int | float)

    return {key: jnp.asarray(value) for key, value in info.items() if is_numeric(value)}


def _look(functions: Functions, spaces: Spaces) -> Examined:
    """A step is traced on a state that it knows nothing of, as it will be in training.

    A first state may hold a narrower type than later ones, such as 0 where 0.5 follows. That can
    take several steps to spread through the state.
    """

    def step(state: Any, action: jax.Array, key: jax.Array) -> Result:
        return functions.step(state, spaces.rescale(action), key)

    of_reset, first = _traced(functions.reset, spaces, _KEY)
    state, widened = None, _widened(first.state, first.state)
    while state is None or jax.tree.leaves(state) != jax.tree.leaves(widened):
        state = widened
        of_step, later = _traced(step, spaces, state, spaces.blank_action, _KEY)
        widened = _widened(state, later.state)
    return Examined(of_reset + of_step, state)


def _traced(function: Callable[..., Result], spaces: Spaces, *inputs: Any) -> tuple[str, Result]:
    """The digest of a reset or a step, and the shapes of its result."""

    def with_numbers(*inputs: Any) -> Result:
        result = function(*inputs)
        return result._replace(info=numbers_in(result.info))

    traced, result = jax.make_jaxpr(with_numbers, return_shape=True)(*inputs)
    for part in (*spaces.parts, *spaces.images):
        _check_part(part, result.observation)
    for name in "reward", "terminated":
        if (value := getattr(result, name)).size != 1:
            raise UserError(f"`{name}` must be one value, not of shape {value.shape}")
    digest = hashlib.sha256(f"{traced}{jax.tree.structure(result)}".encode())
    for each in _contents(traced):
        if isinstance(each, str) and each in _CALLS_TO_THE_HOST:
            raise UserError(
                f"it calls the host by {each}, so it is not pure; "
                "write it in JAX alone, or as a gymnasium.Env"
            )
        digest.update(np.asarray(jax.random.key_data(each) if is_key(each) else each).tobytes())
    return digest.hexdigest(), result


def _widened(state: Any, later: Any) -> Any:
    """The shapes and types that hold both."""

    def wider(one: Any, other: Any) -> jax.ShapeDtypeStruct:
        dtype = one.dtype if one.dtype == other.dtype else jnp.result_type(one.dtype, other.dtype)
        return jax.ShapeDtypeStruct(one.shape, dtype)

    before, after = (jax.tree.map(lambda x: str(x.shape), each) for each in (state, later))
    if len({(jax.tree.structure(x), *jax.tree.leaves(x)) for x in (before, after)}) > 1:
        raise UserError(f"a step changes the state's shapes from {before!s:.100} to {after!s:.100}")
    return jax.tree.map(wider, state, later)


def _check_part(part: Part, observation: Any) -> None:
    try:
        value = reduce(operator.getitem, part.path, observation)
    except (LookupError, TypeError):
        raise UserError(f"{part.name} is missing") from None
    if (shape := getattr(value, "shape", None)) != part.shape:
        found = f"is a {type(value).__name__}" if shape is None else f"has shape {shape}"
        raise UserError(f"{part.name} {found}, but its space {part.shape}")
    if part.dtype == "uint8" and value.dtype.kind == "f":
        raise UserError(f"{part.name} has floats, but its space whole numbers from 0 to 255")


def _contents(traced: Any) -> Iterator[Any]:
    """The name of each operation, and each constant, which a jaxpr's text leaves out."""
    yield from jaxprs.constants_of(traced)
    for each in jaxprs.nested(traced):
        yield from (equation.primitive.name for equation in each.eqns)
        atoms = [atom for equation in each.eqns for atom in equation.invars]
        atoms += getattr(each, "jaxpr", each).outvars
        yield from (atom.val for atom in atoms if isinstance(atom, Literal))
