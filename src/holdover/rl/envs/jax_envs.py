"""A JAX environment, checked once, for compiled code and as an ordinary Gymnasium environment."""

import hashlib
import operator
from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.experimental.functional import FuncEnv
from jax import Array
from jax.extend.core import Literal

from holdover.core.compiling import code_cache
from holdover.errors import UserError, blame
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.jax_libraries import Functions, Result
from holdover.rl.envs.spaces import Observation, Part, Spaces

_KEY = jax.ShapeDtypeStruct((2,), jnp.uint32)
_CALLS_TO_THE_HOST = {"pure_callback", "io_callback"}


class Timestep(NamedTuple):
    """What a reset or a step gives, as an algorithm has it."""

    observation: Observation
    mask: Any
    reward: Any
    terminated: Any
    truncated: Any
    success: Any  # NaN where the info does not report it.
    logged: dict[str, Any]  # The info values that `env.log` names.


class JaxEnv:
    """Pure functions of a state, with a time limit. Two are equal if they compute the same.

    Its state is a flat dict of arrays, so that a checkpoint can hold it whatever the environment's
    own containers are.
    """

    def __init__(self, functions: Functions) -> None:
        self.functions, self.name = functions, type(functions.source).__name__
        if not functions.limit:
            raise UserError(f"env.max_episode_steps: {self.name} has no time limit; give it one")
        self.limit: int = functions.limit
        try:
            self.spaces = Spaces.of(functions.observation_space, functions.action_space)
        except UserError as error:
            raise UserError(f"env: in {self.name}, {error}") from None
        with blame(f"env: {self.name} cannot be traced by JAX"):
            self._digest, (first, second) = self._traced_twice()
        self._check(first, second)
        self._like = second.state

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JaxEnv) and self._identity == other._identity

    def reset(self, key: Array) -> Result:
        result = self.functions.reset(key)
        return self._tidied(result._replace(reward=0.0), jnp.int32(0))

    def step(self, state: dict[str, Any], action: Array, key: Array) -> Result:
        """Nothing resets by itself, so the observation at an episode's end is its true last one."""
        result = self.functions.step(self._unpacked(state["own"]), action, key)
        return self._tidied(result, state["steps"] + 1)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self._digest, self.limit, self.spaces

    def _tidied(self, result: Result, steps: Array) -> Result:
        leaves = zip(self._names, *map(jax.tree.leaves, (self._like, result.state)), strict=True)
        own = {name: _storable(like, leaf) for name, like, leaf in leaves if like.size}
        return Result(
            {"own": own, "steps": steps},
            result.observation,
            {
                key: x
                for key, x in result.info.items()
                if isinstance(x, Array | np.ndarray | int | float)
            },
            jnp.asarray(result.reward, jnp.float32).reshape(()),
            jnp.asarray(result.terminated, bool).reshape(()),
            jnp.asarray(result.truncated, bool).reshape(()) | (steps >= self.limit),
        )

    def _unpacked(self, own: dict[str, Array]) -> Any:
        likes, structure = jax.tree.flatten(self._like)
        return jax.tree.unflatten(structure, map(_restored, likes, map(own.get, self._names)))

    @cached_property
    def _names(self) -> list[str]:
        paths = [path for path, _ in jax.tree.leaves_with_path(self._like)]
        names = [jax.tree_util.keystr(path, simple=True, separator="_") for path in paths]
        are_plain = len(set(names)) == len(names) and all(map(str.isidentifier, names))
        return names if are_plain else [f"part{number}" for number in range(len(names))]

    def _traced_twice(self) -> tuple[str, tuple[Result, Result]]:
        """Whatever Python draws or counts is fixed by a trace, and so differs in the next one."""
        attributes, traces = [], []
        for _ in range(2):
            traces.append(self._traced())
            attributes.append(jax.tree.leaves(vars(self.functions.source)))
        if traces[0][0] != traces[1][0] or [*map(id, attributes[0])] != [*map(id, attributes[1])]:
            raise UserError(
                f"env: {self.name} is not pure, since two calls differ; keep all that changes in "
                "its state and not in `self`, and draw only from the key that it is given"
            )
        return traces[0]

    def _traced(self) -> tuple[str, tuple[Result, Result]]:
        def one_step(key: Array, action: Array) -> tuple[Result, Result]:
            first = self.functions.reset(key)
            second = self.functions.step(first.state, self.spaces.rescale(action), key)
            return _with_arrays_alone(first), _with_arrays_alone(second)

        traced, shapes = jax.make_jaxpr(one_step, return_shape=True)(_KEY, self.spaces.blank_action)
        digest = hashlib.sha256(f"{traced}{jax.tree.structure(shapes)}".encode())
        for part in _contents(traced):
            if isinstance(part, str) and part in _CALLS_TO_THE_HOST:
                raise UserError(
                    f"env: {self.name} is not pure, since it calls the host by {part}; "
                    "write it in JAX alone, or as a gymnasium.Env"
                )
            digest.update(
                np.asarray(jax.random.key_data(part) if _is_key(part) else part).tobytes()
            )
        return digest.hexdigest(), shapes

    def _check(self, first: Result, second: Result) -> None:
        """Refuses shapes that disagree with the spaces, or that a step changes."""
        try:
            for result in first, second:
                for part in (*self.spaces.parts, *self.spaces.images):
                    _check_part(part, result.observation)
            for name in "reward", "terminated":
                if (value := getattr(second, name)).size != 1:
                    raise UserError(f"`{name}` must be one value, not of shape {value.shape}")
            _check_states(first.state, second.state)
        except UserError as error:
            raise UserError(f"env: in {self.name}, {error}") from None


def timestep_of(result: Result, spaces: Spaces, reader: InfoReader) -> Timestep:
    """In compiled code, what `Spaces.flatten` and `InfoReader` do on the host."""

    def flat(part: Part) -> Array:
        value = _read(part, result.observation)
        if not part.choices:
            return jnp.ravel(value).astype(jnp.float32)
        one_hot = value == np.array(part.choices)
        return jnp.where(one_hot.any(), one_hot, jnp.nan)  # NaN is found, where zeros would pass.

    def number(value: Any) -> Array:
        return jnp.asarray(value, jnp.float32).reshape(())

    info, mask = result.info, None
    vector = jnp.concatenate([flat(part) for part in spaces.parts]) if spaces.parts else None
    images = {x.key: _read(x, result.observation).astype(jnp.uint8) for x in spaces.images}
    if spaces.masked:
        mask = jnp.asarray(info.get("action_mask", np.ones(spaces.action_size)), bool)
    return Timestep(
        spaces.joined(vector, images),
        mask,
        result.reward,
        result.terminated,
        result.truncated,
        number(info.get("is_success", info.get("success", jnp.nan))),
        {key: jnp.nan_to_num(number(info.get(key, 0))) for key in reader.summed},
    )


class OnHost(gym.Env):
    """A JAX environment as any other, for probes, wrappers and videos.

    Its keys follow from an episode's seed as in Gymnasium's own adapter, and as in compiled code.
    """

    def __init__(self, env: JaxEnv) -> None:
        self.jax_env, functions = env, env.functions
        self.observation_space, self.action_space = (
            functions.observation_space,
            functions.action_space,
        )
        self._reset, self._step = _compiled(env)
        self._state: Any = None
        self._screen = None
        for name in "compute_reward", "compute_terminated":  # Hindsight asks for these.
            if hasattr(functions.source, name):
                setattr(self, name, getattr(functions.source, name))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        result = self._kept(*self._reset(np.uint32(seed)))
        return result.observation, dict(result.info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, self.jax_env.spaces.blank_action.dtype)
        result = self._kept(*self._step(self._state, action, self._key))
        ending = bool(result.terminated), bool(result.truncated)
        return result.observation, float(result.reward), *ending, dict(result.info)

    def render(self) -> Any:
        source = self.jax_env.functions.source
        if not isinstance(source, FuncEnv):
            return None
        screen = source.render_init() if self._screen is None else self._screen
        self._screen, image = source.render_image(
            self.jax_env._unpacked(self._state["own"]), screen
        )
        return image

    def _kept(self, result: Result, key: Array) -> Result:
        self._state, self._key = result.state, key
        return jax.tree.map(np.asarray, result._replace(state=None))


def jax_env_of(env: gym.Env) -> JaxEnv | None:
    """The JAX environment, unless this is another kind, or a wrapper keeps it on the host."""
    return env.jax_env if isinstance(env, OnHost) else None


def next_keys(key: Array) -> tuple[Array, Array]:
    """The key for one call of an environment, and the one from which all later keys come."""
    now, later = jax.random.split(key)
    return now, later


@code_cache
def _compiled(env: JaxEnv) -> tuple[Any, Any]:
    def reset(seed: Array) -> tuple[Result, Array]:
        now, later = next_keys(jax.random.PRNGKey(seed))
        return env.reset(now), later

    def step(state: Any, action: Array, key: Array) -> tuple[Result, Array]:
        now, later = next_keys(key)
        return env.step(state, action, now), later

    return jax.jit(reset), jax.jit(step)


def _read(part: Part, observation: Any) -> Array:
    return jnp.asarray(reduce(operator.getitem, part.path, observation))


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


def _check_states(first: Any, second: Any) -> None:
    """A first state may hold a narrower type than later ones, such as 0 where 0.5 follows."""

    def fits(one: Any, other: Any) -> bool:
        is_same = one.dtype == other.dtype
        widens = is_same or jnp.promote_types(one.dtype, other.dtype) == other.dtype
        return widens and one.shape == other.shape

    structures = set(map(jax.tree.structure, (first, second)))
    if len(structures) > 1 or not jax.tree.all(jax.tree.map(fits, first, second)):
        before, after = (jax.tree.map(lambda x: f"{x.dtype}{x.shape}", s) for s in (first, second))
        raise UserError(f"a step changes the state from {before!s:.100} to {after!s:.100}")


def _with_arrays_alone(result: Result) -> Result:
    """An info may hold text, which a trace cannot return."""
    return result._replace(info={k: x for k, x in result.info.items() if not isinstance(x, str)})


def _contents(traced: Any) -> Iterator[Any]:
    """The name of each operation, and each constant, which a jaxpr's text leaves out."""
    yield from getattr(traced, "consts", ())
    jaxpr = getattr(traced, "jaxpr", traced)
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        yield from (atom.val for atom in equation.invars if isinstance(atom, Literal))
        for value in jax.tree.leaves(equation.params):
            if hasattr(getattr(value, "jaxpr", value), "eqns"):
                yield from _contents(value)
    yield from (atom.val for atom in jaxpr.outvars if isinstance(atom, Literal))


def _is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _storable(like: Any, leaf: Any) -> Array:
    """A checkpoint can hold neither a typed key nor an empty array."""
    return jax.random.key_data(leaf) if _is_key(like) else jnp.asarray(leaf, like.dtype)


def _restored(like: Any, stored: Array | None) -> Array:
    if stored is None:
        return jnp.zeros(like.shape, like.dtype)
    return jax.random.wrap_key_data(stored) if _is_key(like) else stored
