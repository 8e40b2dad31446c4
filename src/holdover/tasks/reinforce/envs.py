"""The `env` section as an environment, and a factory or wrappers from Python as a section."""

import logging
from collections.abc import Sequence
from typing import Any, Literal

import gymnasium as gym

from holdover.config.naming import name_of
from holdover.config.objects import Objects, given, with_captured
from holdover.config.parts import Part
from holdover.errors import UserError, blame, suggest
from holdover.rl.envs import environments, infos
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.lean_fetch import why_not_lean, with_lean_step
from holdover.tasks.reinforce.config import EnvSection

Use = Literal["train", "test"]

_log = logging.getLogger(__name__)


def make_env(section: EnvSection, objects: Objects, use: Use) -> gym.Env:
    """The environment inside the wrappers that apply to this use. The first is innermost."""
    env, passed = _unwrapped(section, objects), iter(_pairs(objects.get("wrappers", ())))
    for number, wrapper in enumerate(section.wrappers):
        key = f"env.wrappers.{number}"
        pair = next(passed, None) if wrapper.is_given else None
        if wrapper.only not in (None, use):
            continue
        if wrapper.is_given:
            wrap = pair[0] if pair else given({}, "wrappers")
        else:
            wrap = wrapper.resolve(key)
        with blame(f"{key}: {wrapper.label}"):
            env = _checked(wrap(env), key)
    # The lean step is put in last, so that its probe sees whatever a wrapper has patched.
    return with_lean_step(env) if section.lean_step else env


def time_limit_of(env: gym.Env, section: EnvSection) -> int | None:
    return section.max_episode_steps or (env.spec.max_episode_steps if env.spec else None)


def reader_of(section: EnvSection) -> InfoReader:
    return InfoReader(section.success, section.log)


def warn_of_unseen_keys(section: EnvSection, probe: environments.Episode) -> None:
    """An unseen key of `env.log` may be misspelt. It is no error, since it may just be rare."""
    for key in (key for key in section.log if key not in probe.sums):
        seen = sorted({name for packed in probe.infos for name in infos.unpack(packed)})
        _log.warning(
            "env.log: no info of a short episode had %s, and a step without it counts as 0; %s",
            key,
            suggest(key, seen) if seen else "those infos were empty",
        )


def warn_unless_lean(section: EnvSection, *envs: gym.Env) -> None:
    reason = section.lean_step and next(filter(None, map(why_not_lean, envs)), None)
    if reason:
        _log.warning(
            "env: this run takes the library's step, which is slower, because %s; "
            "env.lean_step=false chooses it without this notice",
            reason,
        )


def record_env(factory: Any, section: dict[str, Any]) -> dict[str, Any]:
    if not callable(factory):
        raise UserError("env: pass a function that makes the environment, such as env=MyEnv")
    return section | {"id": None, "given": name_of(factory)}


def record_wrappers(wrappers: Any, sections: Any) -> list[dict[str, Any]]:
    """Wrappers that are passed from Python go around those that the config names."""
    named = [section for section in sections or () if "given" not in section]
    return named + [
        with_captured({"only": only, "given": name_of(wrap)}, wrap)
        for wrap, only in _pairs(wrappers)
    ]


def _unwrapped(section: EnvSection, objects: Objects) -> gym.Env:
    if section.id:
        return environments.make(section.id, section.kwargs, section.max_episode_steps)
    if section.target:
        factory = Part.model_validate({"_target_": section.target}).resolve("env")
    else:
        factory = given(objects, "env")
    with blame(f"env: cannot make {section.target or section.given}"):
        env = _checked(factory(**section.kwargs), "env")
    return gym.wrappers.TimeLimit(env, steps) if (steps := section.max_episode_steps) else env


def _checked(env: Any, key: str) -> gym.Env:
    if not isinstance(env, gym.Env):
        raise UserError(f"{key}: expected a gymnasium.Env, not {type(env).__name__}")
    return env


def _pairs(wrappers: Any) -> Sequence[tuple[Any, Use | None]]:
    listed = wrappers if isinstance(wrappers, list) else [wrappers] if wrappers else []
    pairs = [each if isinstance(each, tuple) else (each, None) for each in listed]
    if not all(len(p) == 2 and callable(p[0]) and p[1] in (None, "train", "test") for p in pairs):
        raise UserError(
            'wrappers: pass a list of functions of an environment, or of pairs (function, "train") '
            'or (function, "test")'
        )
    return pairs
