"""Finding an environment whose episodes depend on more than their seed and their actions."""

import copy
import logging
from collections.abc import Callable
from contextlib import closing, suppress

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from holdover.errors import UserError
from holdover.rl.envs.environments import PROBE_STEPS, Episode, layers_of, probe
from holdover.rl.envs.jax_envs import jax_env_of
from holdover.rl.envs.spaces import Spaces

_STEPS = 1000  # This is a whole episode of the usual MuJoCo tasks.
_RESETS = 8  # A start that is drawn from a few choices can repeat once by chance.
_log = logging.getLogger(__name__)


def check_repeatable(
    env: gym.Env, make: Callable[[], gym.Env], spaces: Spaces, first: Episode, *, strict: bool
) -> Episode:
    """Plays the probe episode again, and returns it. It is whole unless it is very long.

    A wrapper that carries something from one episode to the next is refused: a checkpoint does not
    hold it, so an evaluation would give the agent other inputs, or scores in other units. Chance
    that the seed does not reach leaves every score true, and gets a warning.

    Args:
        env: The environment, which has been played before.
        make: Makes another one like it.
        spaces: Its spaces.
        first: Its probe episode.
        strict: Whether to refuse. A stored run must go on with the wrappers that it has.
    """
    if jax_env_of(env):  # It has been found pure, and its infos have the same keys in every step.
        return first
    # A probe that was cut short is played in full, because only the last steps may be random.
    if len(first.rewards) >= PROBE_STEPS:
        first = probe(env, spaces, _STEPS)
    again = probe(env, spaces, _STEPS)
    starts = [env.reset(seed=0)[0] for _ in range(_RESETS)]
    repeats = _is_same(first, again) and all(_starts_with(first, x, spaces) for x in starts)
    # Gymnasium's normalisers are known by this flag, since a probe without rewards would pass.
    normalizers = [each for each in layers_of(env) if getattr(each, "update_running_mean", False)]
    if repeats and not normalizers:
        return again
    culprit = normalizers[-1] if normalizers else _innermost_culprit(env, len(first.rewards))
    name = type(culprit).__name__
    if not (normalizers or (isinstance(culprit, gym.Wrapper) and _new_ones_agree(make, spaces))):
        _log.warning(
            "env: %s does not repeat from its seed, so `holdover eval` and a resumed run will play "
            "other episodes than the log's; draw only from self.np_random, and keep nothing from "
            "one episode to the next",
            name,
        )
        return again
    message = (
        f"env: the wrapper {name} keeps statistics or other state between episodes, which no "
        "checkpoint holds, so scores or a resume would be wrong; use agent.normalize=true for "
        "observations, a constant scale with `only: train` for rewards, and self.np_random for "
        "noise (env.stateful=true lets an `only: train` wrapper pass)"
    )
    if strict:
        raise UserError(message)
    _log.warning("%s", message)
    return again


def _is_same(one: Episode, other: Episode) -> bool:
    ours, theirs = ([x.observations, x.rewards, *x.images.values()] for x in (one, other))
    return all(map(np.array_equal, ours, theirs))


def _starts_with(episode: Episode, observation: object, spaces: Spaces) -> bool:
    start = [each[0] for each in (episode.observations, *episode.images.values())]
    seen = [spaces.flatten(observation), *spaces.pixels(observation).values()]
    return all(map(np.array_equal, start, seen))


def _new_ones_agree(make: Callable[[], gym.Env], spaces: Spaces) -> bool:
    """If they do, what made a used one differ was its past, and not chance."""
    with closing(make()) as one, closing(make()) as other:
        return _is_same(probe(one, spaces, _STEPS), probe(other, spaces, _STEPS))


def _innermost_culprit(env: gym.Env, steps: int) -> gym.Env:
    for layer in reversed(layers_of(env)):
        # An inner layer may refuse to be played without its wrappers, and is then passed over.
        with suppress(Exception):
            first, *others = (_trajectory(layer, steps) for _ in range(_RESETS))
            if not all(data_equivalence(first, other, exact=True) for other in others):
                return layer
    return env.unwrapped


def _trajectory(env: gym.Env, steps: int) -> list[object]:
    """Observations and rewards as this layer gives them, since its spaces may be of any kind."""
    env.action_space.seed(0)
    seen = [copy.deepcopy(env.reset(seed=0)[0])]
    for _ in range(steps):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        seen += copy.deepcopy([observation, reward])
        if terminated or truncated:
            break
    return seen
