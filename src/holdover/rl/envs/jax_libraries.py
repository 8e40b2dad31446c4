"""Gymnasium's `FuncEnv`, gymnax's environments and pgx's, behind one pair of pure functions.

They are known by their methods, so neither gymnax nor pgx need be installed.
"""

import importlib
import inspect
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.experimental.functional import FuncEnv

from holdover.core.modules import wanted_by
from holdover.errors import UserError, blame

NAMESPACES = ("phys2d", "pgx", "gymnax")  # An id in one of these is a JAX environment.
_INSTALLS = {"pgx": "holdover[minatar]", "gymnax": "gymnax"}


class Result(NamedTuple):
    """What a reset or a step gives, with the observation as the environment has it."""

    state: Any
    observation: Any
    info: Mapping[str, Any] = {}
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False


@dataclass(frozen=True)
class Functions:
    """An environment of any of the libraries. Keys are raw, as `jax.random.PRNGKey` makes them."""

    source: Any
    observation_space: gym.Space
    action_space: gym.Space
    reset: Callable[[jax.Array], Result]  # of a key
    step: Callable[[Any, jax.Array, jax.Array], Result]  # of a state, an action and a key
    limit: int | None  # The most steps of an episode, if anything has said so.
    render: Callable[[Any, Any], tuple[Any, Any]] = lambda state, screen: (None, None)

    @property
    def name(self) -> str:
        return type(self.source).__name__


def is_jax_env(env: Any) -> bool:
    return _adapter(env) is not None


def functions_of(env: Any, limit: int | None) -> Functions:
    """For an environment that `is_jax_env`. A `limit` takes the place of its own."""
    return _adapter(env)(env, limit)


def by_id(env_id: str, kwargs: Mapping[str, Any], limit: int | None) -> Functions:
    library, _, name = env_id.partition("/")
    with blame(f"env.id: cannot make {env_id}"):
        if library not in _INSTALLS:
            env: Any = gym.make(env_id, disable_env_checker=True, **kwargs)
            return functions_of(env.unwrapped.func_env, limit or env.spec.max_episode_steps)
        try:
            module = importlib.import_module(library)
        except ImportError as error:
            raise UserError(
                f"env.id={env_id} needs {library}; install {_INSTALLS[library]}"
            ) from error
        return functions_of(module.make(name, **kwargs), limit)


def _adapter(env: Any) -> Any:
    if isinstance(env, FuncEnv):
        return _of_func_env
    if isinstance(env, type | gym.Env):
        return None
    if hasattr(env[0] if isinstance(env, tuple) and env else env, "default_params"):
        return _of_gymnax
    return _of_pgx if hasattr(env, "num_players") and hasattr(env, "init") else None


def _of_func_env(env: FuncEnv, limit: int | None) -> Functions:
    """Gymnasium gives a step's functions one key, which would make their noises the same."""
    params = env.default_params if hasattr(env, "default_params") else env.get_default_params()

    def call(method: Callable[..., Any], *arguments: Any) -> Any:
        # After `env.transform(jax.jit)`, the params would arrive as tracers.
        if any(method is each for each in vars(env).values()):
            method = inspect.unwrap(method)
        return method(*arguments, **wanted_by(method, {} if params is None else {"params": params}))

    def reset(key: jax.Array) -> Result:
        state = call(env.initial, key)
        seen = call(env.observation, state, key_of("observation", key))
        return Result(state, seen, call(env.state_info, state))

    def step(state: Any, action: jax.Array, key: jax.Array) -> Result:
        after = call(env.transition, state, action, key)
        return Result(
            after,
            call(env.observation, after, key_of("observation", key)),
            call(env.state_info, after) | call(env.transition_info, state, action, after),
            call(env.reward, state, action, after, key_of("reward", key)),
            call(env.terminal, after, key_of("terminal", key)),
        )

    def key_of(purpose: str, key: jax.Array) -> jax.Array:
        return jax.random.fold_in(key, zlib.crc32(purpose.encode()))

    def render(state: Any, screen: Any) -> tuple[Any, Any]:
        return call(env.render_image, state, call(env.render_init) if screen is None else screen)

    return Functions(env, env.observation_space, env.action_space, reset, step, limit, render)


def _of_gymnax(given: Any, limit: int | None) -> Functions:
    """It is an environment, or the pair (environment, params) that `gymnax.make` returns."""
    env, params = given if isinstance(given, tuple) else (given, given.default_params)
    if limit and hasattr(params, "max_steps_in_episode"):
        params = params.replace(max_steps_in_episode=limit)

    def reset(key: jax.Array) -> Result:
        observation, state = env.reset(key, params)
        return Result(state, observation)

    def step(state: Any, action: jax.Array, key: jax.Array) -> Result:
        match env.step(key, state, action, params):
            case (_, after, reward, terminated, truncated, {"final_observation": last} as info):
                return Result(after, last, info, reward, terminated, truncated)
        raise UserError(
            "env: its step must return gymnax 1.1's six values, with info['final_observation'], "
            "or a time limit could not be told from an end"
        )

    spaces = map(_as_gymnasium, (env.observation_space(params), env.action_space(params)))
    limit = limit or getattr(params, "max_steps_in_episode", None)
    return Functions(env, next(spaces), next(spaces), reset, step, limit and int(limit))


def _as_gymnasium(space: Any) -> gym.Space:
    """gymnax has spaces of its own, with the attributes of Gymnasium's."""
    if isinstance(space, gym.Space):
        return space
    if isinstance(inner := getattr(space, "spaces", None), Mapping):
        return gym.spaces.Dict({key: _as_gymnasium(each) for key, each in inner.items()})
    if inner is not None:
        return gym.spaces.Tuple(map(_as_gymnasium, inner))
    if hasattr(space, "n"):
        return gym.spaces.Discrete(int(space.n))
    dtype = np.dtype(space.dtype)
    low, high = (np.broadcast_to(x, space.shape).astype(dtype) for x in (space.low, space.high))
    return gym.spaces.Box(low, high, dtype=dtype.type)


def _of_pgx(env: Any, limit: int | None) -> Functions:
    if env.num_players != 1:
        raise UserError(f"env: this game has {env.num_players} players, and an agent plays alone")

    def result(state: Any) -> Result:
        ending = state.rewards[0], state.terminated, state.truncated
        return Result(state, state.observation, {"action_mask": state.legal_action_mask}, *ending)

    first = jax.eval_shape(env.init, jax.ShapeDtypeStruct((2,), jnp.uint32))
    return Functions(
        env,
        gym.spaces.Box(-np.inf, np.inf, first.observation.shape),
        gym.spaces.Discrete(len(first.legal_action_mask)),
        lambda key: result(env.init(key)),
        lambda state, action, key: result(env.step(state, action, key)),
        limit,
    )
