"""The `env` section as an environment, and a factory from Python as a section."""

from typing import Any

import gymnasium as gym

from holdover.config import user_code
from holdover.config.objects import Objects, given
from holdover.config.schema import Own
from holdover.errors import UserError, blame
from holdover.rl.envs import environments
from holdover.tasks.reinforce.config import EnvSection


def make_env(section: EnvSection, objects: Objects) -> gym.Env:
    if section.id:
        return environments.make(section.id, section.kwargs, section.max_episode_steps)
    if section.target:
        factory = user_code.function(Own(_target_=section.target), "env")
    else:
        factory = given(objects, "env")
    with blame(f"env: cannot make {section.target or section.given}"):
        env = factory(**section.kwargs)
    if not isinstance(env, gym.Env):
        raise UserError(f"env: expected a gymnasium.Env, not {type(env).__name__}")
    return gym.wrappers.TimeLimit(env, steps) if (steps := section.max_episode_steps) else env


def time_limit_of(env: gym.Env, section: EnvSection) -> int | None:
    return section.max_episode_steps or (env.spec.max_episode_steps if env.spec else None)


def record_env(factory: Any, section: dict[str, Any]) -> dict[str, Any]:
    if not callable(factory):
        raise UserError("env: pass a function that makes the environment, such as env=MyEnv")
    return section | {"id": None, "given": user_code.name_of(factory)}
