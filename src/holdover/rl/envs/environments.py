"""Making Gymnasium environments, and playing whole episodes in them."""

import importlib
import io
import math
import traceback
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from holdover.errors import Diverged, RunError, UserError, blame, suggest
from holdover.rl.envs import infos
from holdover.rl.envs.infos import InfoReader, Reading
from holdover.rl.envs.spaces import Observation, Spaces

# (observation, step of the episode, action mask) -> (action in [-1, 1], the environment's action)
Policy = Callable[[Observation, int, np.ndarray | None], tuple[Any, Any]]

# An achieved goal stands still if it moves by less than this fraction of its distance to the goal.
STILL = 0.01
PROBE_STEPS = 50
# Learning sums the squares of observations and rewards in float32, which ends at 3e38.
LARGEST = 1e15
ENDLESS = 100_000  # Where no time limit is known, an episode this long is taken never to end.
_LAST_SUCCESS = InfoReader()


class Episode(NamedTuple):
    observations: np.ndarray  # Their vectors. The final one is kept, so there are steps + 1.
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    success: float | None  # None if the infos do not report it.
    infos: list[bytes]
    sums: Mapping[str, float] = {}  # The sum of each info value that `env.log` names.
    images: Mapping[str, np.ndarray] = {}  # Those of each observation.
    masks: np.ndarray | None = None  # The actions allowed at each observation, if infos say so.
    memories: np.ndarray | None = None  # The memory that the agent had before each step.


def make(env_id: str, kwargs: Mapping[str, Any], max_episode_steps: int | None) -> gym.Env:
    """Any registered environment. In `module:Id`, the module is imported first to register it."""
    module, _, name = env_id.rpartition(":")
    with blame(f"env.id: cannot make {env_id}"):
        if module or name not in gym.registry:
            # On import it prints a notice about environments that Holdover does not use.
            with redirect_stderr(io.StringIO()):
                importlib.import_module("gymnasium_robotics")
        if module:
            importlib.import_module(module)
        if name not in gym.registry:
            raise UserError(f"env.id: no environment is called {name}; {_nearest(name)}")
        return gym.make(name, max_episode_steps, disable_env_checker=True, **kwargs)


def layers_of(env: gym.Env) -> list[Any]:
    """The wrappers from the outermost inwards, and then the bare environment."""
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper) else [env]


def spaces_of(env: gym.Env, like: Spaces | None = None) -> Spaces:
    """Where no agent can use its spaces, the message names the layer that made them so.

    A run goes on treating images and masks as it began to, which its own spaces, `like`, show.
    """
    try:
        images = like is None or bool(like.images)
        found = Spaces.of(env.observation_space, env.action_space, images=images)
        return replace(found, masked=like.masked) if like else found
    except UserError as error:
        if not isinstance(env, gym.Wrapper):
            raise UserError(f"env: in {type(env).__name__}, {error}") from None
        spaces_of(env.env)
        raise UserError(f"env: in the wrapper {type(env).__name__}, {error}") from None


def why_unlearnable(episode: Episode) -> str | None:
    """Names the first number of an episode that no agent can learn from, if there is one."""
    named = {"an observation": episode.observations, "a reward": episode.rewards}
    for name, values in (named | {"an action": episode.actions}).items():
        wrong = values[~(abs(values) <= LARGEST)]
        if wrong.size:
            return f"{name} of {wrong[0]:.3g}, where a number within ±{LARGEST:.0e} is needed"
    return None


def check_faults(count: Any) -> None:
    """For compiled code, which can only count what `why_unlearnable` would name."""
    if count:
        raise RunError(
            f"the environment gave an observation or a reward that is not within ±{LARGEST:.0e} or "
            "not in its Discrete space, or an action_mask that allows no action; mend it"
        )


def play(
    env: gym.Env,
    spaces: Spaces,
    policy: Policy,
    *,
    seed: int,
    limit: int | None,
    keep_infos: bool = False,
    patience: int | None = None,
    reader: InfoReader = _LAST_SUCCESS,
) -> Episode:
    """One episode from a seeded reset, or its first `limit` steps. Nothing resets by itself.

    It is also cut short once its achieved goal has stood still for `patience` steps.
    """
    actions: list[np.ndarray] = []
    rewards, packed, reading = [], [], Reading()
    terminated = truncated = False
    with blame(f"the environment failed in the episode with seed {seed}", RunError):
        observation, info = env.reset(seed=seed)
        observations, images = [spaces.flatten(observation)], [spaces.pixels(observation)]
        masks = [allowed_actions(info, spaces)]
        while not (terminated or truncated or len(actions) == limit):
            if limit is None and len(actions) == ENDLESS:
                raise RunError(f"an episode is {ENDLESS} steps long; set env.max_episode_steps")
            if not abs(observations[-1]).max(initial=0) <= LARGEST:
                break
            if patience and _has_stood_still(observations, patience, spaces):
                break
            if masks[-1] is not None and not masks[-1].any():
                raise UserError('info["action_mask"] allows no action, but the episode goes on')
            seen = spaces.joined(observations[-1], images[-1])
            action, command = policy(seen, len(actions), masks[-1])
            command = np.array(command, env.action_space.dtype)
            if not np.isfinite(command).all():
                raise Diverged("an action")
            observation, reward, terminated, truncated, info = env.step(
                command[()] if spaces.discrete else command  # An index must be hashable.
            )
            reading = reader.add(reading, info)
            observations.append(spaces.flatten(observation))
            images.append(spaces.pixels(observation))
            masks.append(allowed_actions(info, spaces))
            actions.append(np.asarray(action))
            rewards.append(np.asarray(reward, float).item())
            if keep_infos:
                packed.append(infos.pack(info))
    episode = Episode(
        np.stack(observations),
        np.array(actions),
        np.array(rewards),
        bool(terminated),
        reading.success,
        packed,
        reading.sums,
        {key: np.stack([each[key] for each in images]) for key in images[0]},
        stacked_masks(masks, spaces),
    )
    if fault := why_unlearnable(episode):
        raise RunError(
            f"in the episode with seed {seed} the environment gave {fault}; "
            "mend it, or scale or clip the value in a wrapper"
        )
    return episode


def allowed_actions(info: Mapping[str, Any], spaces: Spaces) -> np.ndarray | None:
    if not spaces.masked or info.get("action_mask") is None:
        return None
    mask = np.asarray(info["action_mask"])
    if mask.shape != (spaces.action_size,) or ((mask != 0) & (mask != 1)).any():
        raise UserError(
            f'info["action_mask"] must hold a 0 or a 1 for each of the {spaces.action_size} '
            f"actions, not {mask.tolist()!r:.60}"
        )
    return mask.astype(bool)


def stacked_masks(masks: list[np.ndarray | None], spaces: Spaces) -> np.ndarray | None:
    """A step without a mask allows every action. So does a final one that allows none."""
    if all(mask is None for mask in masks):
        return None
    every = np.ones(spaces.action_size, bool)
    return np.stack([every if mask is None or not mask.any() else mask for mask in masks])


def probe(
    env: gym.Env, spaces: Spaces, limit: int = PROBE_STEPS, reader: InfoReader = _LAST_SUCCESS
) -> Episode:
    """Plays the same short episode of random actions each time, to test and fingerprint `env`."""
    rng = np.random.default_rng(0)

    def at_random(_observation: Any, _step: int, mask: np.ndarray | None) -> tuple[Any, Any]:
        low, high = np.array([spaces.action_low, spaces.action_high])
        if mask is not None:
            command = low + rng.choice(np.flatnonzero(mask))
        elif spaces.discrete:
            command = rng.integers(low, high, endpoint=True)
        else:
            command = rng.uniform(low, high)
        return command, command.reshape(spaces.action_shape)

    try:
        return play(env, spaces, at_random, seed=0, limit=limit, keep_infos=True, reader=reader)
    except RunError as error:
        raise UserError(f"env: {_failed_layer(error.__cause__ or error)}{error}") from error


def _failed_layer(error: BaseException) -> str:
    """Names the innermost wrapper or environment that was running, as the start of a message."""
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    layers = [owner for owner in owners if isinstance(owner, gym.Env)]
    return f"in {type(layers[-1]).__name__}, " if layers else ""


def _has_stood_still(observations: list[np.ndarray], steps: int, spaces: Spaces) -> bool:
    """Goals come in any unit, so the move is compared with the distance that was left."""
    if len(observations) <= steps:
        return False
    before, now = (spaces.way_to_goal(observations[index]) for index in (-1 - steps, -1))
    return math.dist(before, now) < STILL * math.hypot(*before)


def _nearest(name: str) -> str:
    stem = name.partition("-v")[0]
    versions = [spec for spec in gym.registry.values() if spec.name == stem]
    if versions:
        return f"did you mean {max(versions, key=lambda spec: spec.version or 0).id}?"
    hint = suggest(name, gym.registry)
    return hint if hint.endswith("?") else "give your own as module:Id"
