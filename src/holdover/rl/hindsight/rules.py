"""Brings an environment's `compute_reward` and `compute_terminated` into compiled code.

Each takes the fastest form that agrees with the environment on a set of probes: traced by JAX,
called on the host with a whole batch, or called on the host row by row.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from holdover.errors import UserError, blame
from holdover.rl.envs import infos
from holdover.rl.envs.environments import Episode, layers_of
from holdover.rl.envs.spaces import Part, Spaces
from holdover.rl.hindsight.relabelling import GoalRule, Goals, GoalSampler, Hindsight

Method = Callable[[Any, Any, Any], Any]
Probes = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # achieved, desired, info

_log = logging.getLogger(__name__)


def hindsight_for(
    env: gym.Env,
    spaces: Spaces,
    probe: Episode,
    *,
    sampler: GoalSampler,
    k: float,
    info_bytes: int | None,
    strict: bool = True,
) -> Hindsight:
    """Hindsight by the rules of `env`. `probe` is an episode of it, played with its infos kept.

    `strict` is false for a stored run, which must go on with the wrappers that it has.
    """
    no_reward = None if env.has_wrapper_attr("compute_reward") else "it has no compute_reward"
    if fault := spaces.why_no_goals or no_reward:
        raise UserError(
            f"replay.her: this environment's goals cannot be relabelled, because {fault}; "
            "replay.her=none trains without hindsight"
        )
    part = spaces.locate("desired_goal")[0]
    width = info_bytes or 2 * max(map(len, probe.infos)) + 64
    with blame("env: compute_reward or compute_terminated"):
        achieved, desired, info = _probes(probe, spaces, width)
        reward = env.get_wrapper_attr("compute_reward")
        terminated = _compute_terminated(env, part, (achieved, desired, info))
        methods = [method for method in (reward, terminated) if method is not None]
        needs_info = info_bytes or any(_reads_info(m, part, achieved, desired) for m in methods)
        probes = (achieved, desired, info if needs_info else None)
        computed = _OnHost(reward, part).compute(*probes)[: len(probe.rewards)]
        if not np.allclose(computed, probe.rewards, rtol=1e-3, atol=1e-4):
            _report_two_rewards(env, strict)
        return Hindsight(
            sampler,
            k,
            spaces,
            reward=_fastest(reward, part, probes),
            terminated=None if terminated is None else _fastest(terminated, part, probes),
            info_bytes=width if needs_info else 0,
        )


@dataclass(frozen=True)
class FetchReward:
    """Fetch's own reward is written in NumPy, which JAX cannot trace."""

    threshold: float | None  # None for the dense reward.

    def __call__(self, achieved: Goals, desired: Goals, _info: Array | None) -> Array:
        distance = jnp.linalg.norm(achieved - desired, axis=-1)
        if self.threshold is None:
            return -distance
        return jnp.where(distance > self.threshold, -1.0, 0.0)


def never(achieved: Goals, _desired: Goals, _info: Array | None) -> Array:
    return jnp.zeros(len(achieved))


@dataclass(frozen=True)
class _Traced:
    method: Method
    goal: Part

    def __call__(self, achieved: Goals, desired: Goals, _info: Array | None) -> Array:
        def one(a: Array, d: Array) -> Array:
            value = self.method(a.reshape(self.goal.shape), d.reshape(self.goal.shape), _NoInfo())
            return jnp.asarray(value, jnp.float32).reshape(())

        return jax.vmap(one)(achieved, desired)


@dataclass(frozen=True)
class _OnHost:
    method: Method
    goal: Part
    batched: bool = False

    def __call__(self, achieved: Goals, desired: Goals, info: Array | None) -> Array:
        result = jax.ShapeDtypeStruct((len(achieved),), jnp.float32)
        return jax.pure_callback(self.compute, result, achieved, desired, info)

    def compute(self, achieved: Any, desired: Any, info: Any) -> np.ndarray:
        count = len(achieved)
        a, d = (_as_goals(goals, self.goal) for goals in (achieved, desired))
        if self.batched:
            return np.asarray(self.method(a, d, _NoInfo()), np.float32).reshape(count)
        each = [_NoInfo()] * count if info is None else map(infos.unpack, np.asarray(info))
        return np.array(list(map(self.method, a, d, each)), np.float32).reshape(count)


class _InfoRead(BaseException):
    """A BaseException, so that an `except Exception` in the user's reward cannot hide it."""


class _NoInfo(dict):
    """Stands in for an `info` that was not stored, and tells when it is read after all."""

    def _read(self, *_: Any) -> Any:
        raise _InfoRead("compute_reward reads `info`; train again with replay.info_bytes=512")

    __getitem__ = __contains__ = __iter__ = __len__ = _read
    get = pop = copy = keys = values = items = _read


def _fastest(method: Method, goal: Part, probes: Probes) -> GoalRule:
    reference = _OnHost(method, goal)
    expected = reference.compute(*probes)
    if probes[2] is not None and _reads_info(method, goal, *probes[:2]):
        return reference
    general: list[GoalRule] = [_Traced(method, goal), _OnHost(method, goal, batched=True)]
    for rule in (*_known_form(method), *general):
        compute = rule.compute if isinstance(rule, _OnHost) else jax.jit(rule)
        try:
            with warnings.catch_warnings(action="ignore"):
                found = compute(*probes)
        except (Exception, _InfoRead):  # Any failure means only that this form does not suit.
            continue
        if np.allclose(found, expected, rtol=1e-4, atol=1e-6):
            return rule
    return reference


def _known_form(method: Any) -> tuple[GoalRule, ...]:
    """Looks at the function and not its class, so that a subclass's override never matches."""
    match getattr(method, "__module__", None), getattr(method, "__name__", None):
        case "gymnasium_robotics.envs.fetch.fetch_env", "compute_reward":
            env = method.__self__
            return (FetchReward(env.distance_threshold if env.reward_type == "sparse" else None),)
        case "gymnasium_robotics.envs.robot_env", "compute_terminated":
            return (never,)
    return ()


def _compute_terminated(env: gym.Env, goal: Part, probes: Probes) -> Method | None:
    if not env.has_wrapper_attr("compute_terminated"):
        return None
    method = env.get_wrapper_attr("compute_terminated")
    try:
        _OnHost(method, goal).compute(*probes)
    except NotImplementedError:  # GoalEnv has a placeholder that raises this.
        return None
    return method


def _reads_info(method: Method, goal: Part, achieved: np.ndarray, desired: np.ndarray) -> bool:
    try:
        _OnHost(method, goal).compute(achieved, desired, None)
    except _InfoRead:
        return True
    return False


def _probes(episode: Episode, spaces: Spaces, info_bytes: int) -> Probes:
    """Pairs each outcome with its real goal (these come first), itself, and other outcomes."""
    achieved = episode.observations[1:, spaces.locate("achieved_goal")[1]]
    real = episode.observations[:-1, spaces.locate("desired_goal")[1]]
    goals = [real, achieved, np.roll(achieved, 1, axis=0), achieved[::-1]]
    info = infos.as_rows(episode.infos * len(goals), info_bytes)
    return np.concatenate([achieved] * len(goals)), np.concatenate(goals), info


def _as_goals(flat: Any, goal: Part) -> np.ndarray:
    return np.asarray(flat).astype(goal.dtype).reshape(-1, *goal.shape)


def _report_two_rewards(env: gym.Env, strict: bool) -> None:
    """Hindsight would undo a reward's wrapper in most samples. Noise or a cost may be meant."""
    bypassed = takewhile(lambda layer: not hasattr(layer, "compute_reward"), layers_of(env))
    for layer in bypassed:
        if strict and isinstance(layer, gym.RewardWrapper):
            raise UserError(
                f"env: the wrapper {type(layer).__name__} changes a step's reward, but not those "
                "that hindsight computes; leave it out, or give it a compute_reward to match"
            )
    _log.warning(
        "the environment's step and its compute_reward give different rewards, so real and "
        "relabelled transitions will disagree; does a wrapper change one and not the other?"
    )
