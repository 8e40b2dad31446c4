"""A JAX environment, checked once, for compiled code and as an ordinary Gymnasium environment."""

import operator
from functools import cached_property, reduce
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from holdover.core.compiling import code_cache
from holdover.core.randomness import is_key
from holdover.errors import UserError
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.jax_checks import examine, numbers_in
from holdover.rl.envs.jax_libraries import Functions, Result
from holdover.rl.envs.spaces import Observation, Part, Spaces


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
        self.functions, name = functions, functions.name
        if not functions.limit:
            raise UserError(f"env.max_episode_steps: {name} has no time limit; give it one")
        self.limit: int = functions.limit
        try:
            self.spaces = Spaces.of(functions.observation_space, functions.action_space)
        except UserError as error:
            raise UserError(f"env: in {name}, {error}") from None
        self._digest, self._like = examine(functions, self.spaces)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JaxEnv) and self._identity == other._identity

    def reset(self, key: Array) -> Result:
        return self._tidied(self.functions.reset(key), jnp.int32(0))

    def step(self, state: dict[str, Any], action: Array, key: Array) -> Result:
        """Nothing resets by itself, so the observation at an episode's end is its true last one."""
        result = self.functions.step(self._unpacked(state["own"]), action, key)
        return self._tidied(result, state["steps"] + 1)

    def render(self, state: dict[str, Any], screen: Any) -> tuple[Any, Any]:
        """The next `screen`, which is None at first, and a picture."""
        return self.functions.render(self._unpacked(state["own"]), screen)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self._digest, self.limit, self.spaces

    def _tidied(self, result: Result, steps: Array) -> Result:
        leaves = zip(self._names, *map(jax.tree.leaves, (self._like, result.state)), strict=True)
        own = {name: _storable(like, leaf) for name, like, leaf in leaves if like.size}
        return Result(
            {"own": own, "steps": steps},
            result.observation,
            numbers_in(result.info),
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

    Its keys follow from an episode's seed as they do in compiled code.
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
        self._screen, image = self.jax_env.render(self._state, self._screen)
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


def _storable(like: Any, leaf: Any) -> Array:
    """A checkpoint can hold neither a typed key nor an empty array."""
    return jax.random.key_data(leaf) if is_key(like) else jnp.asarray(leaf, like.dtype)


def _restored(like: Any, stored: Array | None) -> Array:
    if stored is None:
        return jnp.zeros(like.shape, like.dtype)
    return jax.random.wrap_key_data(stored) if is_key(like) else stored
