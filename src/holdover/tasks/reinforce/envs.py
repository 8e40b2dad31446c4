"""The `env` section as an environment, and a factory or wrappers from Python as a section."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import gymnasium as gym

from holdover.config.naming import name_of
from holdover.config.objects import Objects, given, with_captured
from holdover.config.parts import Part
from holdover.errors import UserError, blame, suggest
from holdover.rl.envs import environments, infos
from holdover.rl.envs.environments import Episode
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.jax_envs import JaxEnv, OnHost, jax_env_of
from holdover.rl.envs.jax_libraries import NAMESPACES, by_id, functions_of, is_jax_env
from holdover.rl.envs.lean_fetch import why_not_lean, with_lean_step
from holdover.rl.envs.repeatability import check_repeatable
from holdover.rl.envs.spaces import Spaces
from holdover.tasks import Context
from holdover.tasks.reinforce.config import EnvSection

Use = Literal["train", "test"]

_MOST_SIMULATORS = 256
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Environments:
    """A run's environment in its two uses, and what a short episode of each has shown."""

    section: EnvSection
    make: Callable[[Use], gym.Env]
    train: gym.Env  # It never collects, because hindsight calls its compute_reward meanwhile.
    test: gym.Env
    spaces: Spaces
    probe: Episode
    test_probe: Episode

    @classmethod
    def of(cls, section: EnvSection, context: Context, *, uses_masks: bool) -> Self:
        make = partial(make_env, section, context.objects)
        test = make("test")
        train = make("train") if any(wrapper.only for wrapper in section.wrappers) else test
        if context.stored is None:
            spaces = _spaces(test, train, uses_masks=uses_masks)
        else:
            spaces = environments.spaces_of(test, like=Spaces.from_json(context.stored["spaces"]))
        test_probe = environments.probe(test, spaces, reader=reader_of(section))
        probe = test_probe if train is test else _probe_apart(train, spaces)
        return cls(section, make, train, test, spaces, probe, test_probe)

    @property
    def limit(self) -> int | None:
        """The time limit of the exploring episodes."""
        return time_limit_of(self.train, self.section)

    def copies(self, use: Use, count: int) -> list[gym.Env]:
        if count > _MOST_SIMULATORS:
            raise UserError(
                f"rl.envs: must be {_MOST_SIMULATORS} or fewer, unless they play in JAX"
            )
        return [self.make(use) for _ in range(count)]

    def checked_episode(self, *, is_new: bool) -> Episode:
        """An exploring episode, played again to check that it repeats."""
        warn_of_unseen_keys(self.section, self.test_probe)
        warn_unless_lean(self.section, self.train, self.test)
        uses_differ, make, spaces = self.train is not self.test, self.make, self.spaces
        if uses_differ:
            check_repeatable(
                self.test, partial(make, "test"), spaces, self.test_probe, strict=is_new
            )
        strict = is_new and not (uses_differ and self.section.stateful)
        return check_repeatable(
            self.train, partial(make, "train"), spaces, self.probe, strict=strict
        )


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
    if jax_env := jax_env_of(env.unwrapped):
        return jax_env.limit
    return section.max_episode_steps or (env.spec.max_episode_steps if env.spec else None)


def reader_of(section: EnvSection) -> InfoReader:
    return InfoReader(section.success, section.log)


def warn_of_unseen_keys(section: EnvSection, probe: Episode) -> None:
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
    if not (callable(factory) or is_jax_env(factory)):
        raise UserError("env: pass a function that makes the environment, such as env=MyEnv")
    return section | {"id": None, "given": name_of(factory)}


def record_wrappers(wrappers: Any, sections: Any) -> list[dict[str, Any]]:
    """Wrappers that are passed from Python go around those that the config names."""
    named = [section for section in sections or () if "given" not in section]
    return named + [
        with_captured({"only": only, "given": name_of(wrap)}, wrap)
        for wrap, only in _pairs(wrappers)
    ]


def _spaces(test: gym.Env, train: gym.Env, *, uses_masks: bool) -> Spaces:
    """A new run honours action masks if a short episode shows any."""
    spaces = environments.spaces_of(test)
    masked = replace(spaces, masked=True)
    if not spaces.discrete:
        return spaces
    has_masks = environments.probe(test, masked).masks is not None
    if not has_masks and train is not test:
        has_masks = _probe_apart(train, masked).masks is not None
    if has_masks and not uses_masks:
        _log.warning('agent: its `act` takes no `mask`, so info["action_mask"] is not used')
    return masked if has_masks and uses_masks else spaces


def _probe_apart(train_env: gym.Env, spaces: Spaces) -> Episode:
    if environments.spaces_of(train_env, like=spaces) != spaces:
        raise UserError(
            "env.wrappers: training and tests would have different observations or actions; "
            "a wrapper that changes a space must apply to both, so leave out its `only`"
        )
    return environments.probe(train_env, spaces)


def _unwrapped(section: EnvSection, objects: Objects) -> gym.Env:
    steps = section.max_episode_steps
    if section.id and section.id.rpartition("/")[0] in NAMESPACES:
        return OnHost(JaxEnv(by_id(section.id, section.kwargs, steps)))
    if section.id:
        return environments.make(section.id, section.kwargs, steps)
    if section.target:
        factory = Part.model_validate({"_target_": section.target}).resolve("env")
    else:
        factory = given(objects, "env")
    with blame(f"env: cannot make {section.target or section.given}"):
        if is_jax_env(factory) and section.kwargs:
            raise UserError("env.kwargs has no effect on an environment that is made already")
        env = factory if is_jax_env(factory) else factory(**section.kwargs)
        if is_jax_env(env):
            return OnHost(JaxEnv(functions_of(env, steps)))
    return gym.wrappers.TimeLimit(_checked(env, "env"), steps) if steps else _checked(env, "env")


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
