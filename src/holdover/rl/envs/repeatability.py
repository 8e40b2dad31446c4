"""Finding an environment whose episodes depend on more than their seed and their actions."""

import copy
import logging
from contextlib import suppress

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from holdover.rl.envs.environments import PROBE_STEPS, Episode, layers_of, probe
from holdover.rl.envs.spaces import Spaces

_STEPS = 1000  # This is a whole episode of the usual MuJoCo tasks.
_RESETS = 8  # A start that is drawn from a few choices can repeat once by chance.
_ADVICE = {
    gym.wrappers.NormalizeObservation: "its statistics are not saved with the run, whereas "
    "those of agent.normalize=true are",
    gym.wrappers.NormalizeReward: "its statistics are not saved with the run, whereas a fixed "
    "scale by TransformReward needs none",
}
_log = logging.getLogger(__name__)


def warn_unless_repeatable(env: gym.Env, spaces: Spaces, first: Episode | None = None) -> Episode:
    """Plays the probe episode twice, or once more after `first`, and names what differs.

    Returns that episode, which is whole unless it is very long.
    """
    # A probe that was cut short is played in full, because only the last steps may be random.
    if first is None or len(first.rewards) >= PROBE_STEPS:
        first = probe(env, spaces, _STEPS)
    again = probe(env, spaces, _STEPS)
    starts = [spaces.flatten(env.reset(seed=0)[0]) for _ in range(_RESETS)]
    is_same = {
        "observations": np.array_equal(first.observations, again.observations)
        and all(np.array_equal(start, first.observations[0]) for start in starts),
        "rewards": np.array_equal(first.rewards, again.rewards),
    }
    if differing := [name for name, same in is_same.items() if not same]:
        culprit = _innermost_culprit(env, len(first.rewards))
        _log.warning(
            "env: %s does not repeat from its seed: the same actions gave other %s. So the logged "
            "scores, `holdover eval` and a resumed run will disagree; %s",
            type(culprit).__name__,
            " and ".join(differing),
            _ADVICE.get(
                type(culprit),
                "draw only from self.np_random, and keep nothing from one episode to the next",
            ),
        )
    return again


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
