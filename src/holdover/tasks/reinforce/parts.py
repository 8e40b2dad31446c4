"""The `agent` and `env` sections as objects, and objects from Python as sections."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from holdover.config import user_code
from holdover.config.objects import Objects, given
from holdover.config.schema import Given, Own, Section
from holdover.errors import UserError, blame
from holdover.rl import agents, environments
from holdover.tasks.reinforce.config import Env

_LOSSES = ("critic_loss", "actor_loss")


def make_agent(section: Section, objects: Objects) -> agents.Agent:
    if isinstance(section, Given):
        return given(objects, "agent")
    if isinstance(section, Own):
        with blame(f"agent._target_: {section.target}"):
            return _checked_agent(user_code.function(section, "agent")())
    losses = {key: _loss(own, key) for key in _LOSSES if (own := getattr(section, key))}
    return getattr(agents, section.name)(**section.settings(without=_LOSSES), **losses)  # type: ignore[attr-defined]


def _loss(own: Own, key: str) -> Callable[..., Any]:
    loss = user_code.function(own, f"agent.{key}")
    with blame(f"agent.{key}._target_: {own.target}"):
        return loss() if inspect.isclass(getattr(loss, "func", loss)) else loss


def _checked_agent(agent: Any) -> agents.Agent:
    if not isinstance(agent, agents.Agent):
        raise UserError(
            f"agent: expected what holdover.rl.td3(...) or its like gives, not {agent!r}"
        )
    return agent


def make_env(section: Env, objects: Objects) -> gym.Env:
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


def time_limit_of(env: gym.Env, section: Env) -> int | None:
    return section.max_episode_steps or (env.spec.max_episode_steps if env.spec else None)


def record_agent(agent: Any, _section: dict[str, Any]) -> dict[str, Any]:
    settings = vars(_checked_agent(agent))
    lists = {key: list(value) for key, value in settings.items() if isinstance(value, tuple)}
    names = {key: user_code.name_of(settings[key]) for key in _LOSSES}
    return {"given": "Agent", **settings, **lists, **names}


def record_env(factory: Any, section: dict[str, Any]) -> dict[str, Any]:
    if not callable(factory):
        raise UserError("env: pass a function that makes the environment, such as env=MyEnv")
    return section | {"id": None, "given": user_code.name_of(factory)}
