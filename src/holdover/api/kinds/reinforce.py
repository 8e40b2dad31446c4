"""`task: reinforce`: from its config to a Task, and from its folder to an agent that acts."""

import hashlib
import inspect
import logging
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from holdover.api.config import user_code
from holdover.api.config.optimization import build_optimizer
from holdover.api.config.reinforce import Env, ReinforceConfig
from holdover.api.config.schema import Given, Own, Section
from holdover.api.run import Built, Kind, Objects, Run, given
from holdover.core.buffers import Tree
from holdover.core.task import Variables
from holdover.errors import UserError, blame
from holdover.rl import agents, environments
from holdover.rl.cycle import Cycle, compiled
from holdover.rl.goal_rules import hindsight_for
from holdover.rl.learner import Learner
from holdover.rl.networks import ActorCritic, greedy_action
from holdover.rl.spaces import Spaces
from holdover.tasks.reinforce import Reinforce, score_policy

_LOSSES = ("critic_loss", "actor_loss")
_DEFAULT_K = 4.0
_log = logging.getLogger(__name__)


class AgentRun(Run):
    @cached_property
    def model(self) -> ActorCritic:
        network = self._spec["network"] | {"hidden": tuple(self._spec["network"]["hidden"])}
        return ActorCritic(Spaces.from_json(self._spec["spaces"]), **network)

    @cached_property
    def replay(self) -> Tree:
        """The replay ring: `rows`, of which the first `size` are filled, and `cursor`."""
        return Tree(self._checkpoint.read("replay"))

    def act(self, observation: Any) -> np.ndarray:
        """The greedy action for an observation as the environment gives it, or for a batch."""
        flat = self.model.spaces.flatten(observation)
        return np.array(greedy_action(self.model, self.variables, flat))

    def _evaluate(
        self, config: ReinforceConfig, variables: Variables, trust: bool
    ) -> dict[str, Any]:
        with closing(_make_env(config.env, self._objects)) as env:
            if Spaces.of(env.observation_space, env.action_space) != self.model.spaces:
                raise UserError("env: its observations or actions are not those of this run's")
            limit = _time_limit(env, config.env)
            return score_policy(
                self.model, variables, env, config.seed, config.eval.episodes, limit
            )


def build(config: ReinforceConfig, objects: Objects, restoring: bool) -> Built:
    rl, replay = config.rl, config.replay
    config = config.with_lengths(rl.cycles_per_epoch * rl.updates_per_cycle)
    optimizer = build_optimizer(config.optimizer, config.schedule)
    agent = _make_agent(config.agent, objects)

    train_env, test_env = (_make_env(config.env, objects) for _ in range(2))
    spaces = Spaces.of(test_env.observation_space, test_env.action_space)
    probe = environments.probe(test_env, spaces)
    time_limit = _time_limit(test_env, config.env)
    if replay.capacity < (longest := time_limit or len(probe.rewards)):
        raise UserError(f"replay.capacity: must hold a whole episode, so at least {longest}")
    hindsight = None
    if replay.her != "none":
        hindsight = hindsight_for(
            test_env,
            spaces,
            probe,
            strategy=replay.her,
            k=replay.k or _DEFAULT_K,
            info_bytes=replay.info_bytes,
        )

    network = {key: getattr(agent, key) for key in ("hidden", "critics", "stochastic", "normalize")}
    network["dtype"] = config.dtype
    cycle = Cycle(
        Learner(agent, ActorCritic(spaces, **network), optimizer, config.schedule.base_lr),
        hindsight,
        capacity=replay.capacity,
        batch_size=config.batch_size,
        updates=rl.updates_per_cycle,
        random_steps=rl.random_steps,
    )
    _try_out(cycle)
    task = Reinforce(
        cycle,
        train_env,
        test_env,
        seed=config.seed,
        stretches_per_epoch=rl.cycles_per_epoch,
        steps_per_cycle=rl.steps_per_cycle,
        test_episodes=config.eval.episodes,
        time_limit=time_limit,
    )
    env = config.env
    return Built(
        task,
        config,
        spec={"spaces": asdict(spaces), "network": network},
        fingerprint=hashlib.sha256(
            probe.observations.tobytes() + probe.rewards.tobytes()
        ).hexdigest(),
        description=f"{getattr(config.agent, 'name', 'your agent')}"
        f"{' with hindsight' if hindsight else ''} on {env.id or env.target or env.given}",
    )


def _make_agent(section: Section, objects: Objects) -> agents.Agent:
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


def _make_env(section: Env, objects: Objects) -> gym.Env:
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


def _time_limit(env: gym.Env, section: Env) -> int | None:
    return section.max_episode_steps or (env.spec.max_episode_steps if env.spec else None)


def _try_out(cycle: Cycle) -> None:
    """Traces a cycle on shapes alone, so that a faulty loss is found before a run exists."""
    code, seed = compiled(cycle), np.uint32(0)
    with blame("agent"):
        state = jax.eval_shape(code.init, seed)
        _, totals, _ = code.learn.eval_shape(state, seed)
    for name in totals:
        if name in ("epoch", "step", "env_steps", "lr", *Reinforce.main_metrics) or name.endswith(
            "_time"
        ):
            raise UserError(f"agent: a loss logs the extra `{name}`, which is taken; rename it")
    needed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state.replay))
    if needed > (memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise UserError(
            f"replay.capacity: {cycle.capacity:,} steps take {needed / 1e9:.0f} GB, "
            f"and this machine has {memory / 1e9:.0f} GB; lower it"
        )


def _record_agent(agent: Any, _section: dict[str, Any]) -> dict[str, Any]:
    settings = vars(_checked_agent(agent))
    lists = {key: list(value) for key, value in settings.items() if isinstance(value, tuple)}
    names = {key: user_code.name_of(settings[key]) for key in _LOSSES}
    return {"given": "Agent", **settings, **lists, **names}


def _record_env(factory: Any, section: dict[str, Any]) -> dict[str, Any]:
    if not callable(factory):
        raise UserError("env: pass a function that makes the environment, such as env=MyEnv")
    return section | {"id": None, "given": user_code.name_of(factory)}


def _warn_of_new_env() -> None:
    _log.warning(
        "the environment answers one seed differently than when the run began: it has changed, "
        "or is not repeatable, so this resume will not be exact"
    )


KIND = Kind(
    ReinforceConfig,
    build,
    record={"agent": _record_agent, "env": _record_env},
    run=AgentRun,
    on_new_fingerprint=_warn_of_new_env,
    eval_keys=(
        "seed",
        "eval.episodes",
        "env.id",
        "env.kwargs",
        "env.kwargs.*",
        "env.max_episode_steps",
    ),
)
