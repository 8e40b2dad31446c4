"""From an agent's config to its Task."""

import hashlib
import os
from dataclasses import asdict

import jax
import numpy as np

from holdover.core.plan import Goal
from holdover.errors import UserError, blame
from holdover.rl import environments
from holdover.rl.agents import Agent
from holdover.rl.cycle import Cycle, compiled
from holdover.rl.goal_rules import hindsight_for
from holdover.rl.learner import Learner
from holdover.rl.networks import ActorCritic
from holdover.rl.priorities import Prioritized
from holdover.rl.simulators import Simulators
from holdover.rl.spaces import Spaces
from holdover.tasks import Context, Setup
from holdover.tasks.reinforce.collecting import Collector
from holdover.tasks.reinforce.config import ReinforceConfig
from holdover.tasks.reinforce.parts import (
    make_agent,
    make_env,
    time_limit_of,
)
from holdover.tasks.reinforce.task import Reinforce

_NETWORK_KEYS = ("hidden", "critics", "stochastic", "normalize", "layer_norm")
_DEFAULT_K = 4.0


def build(config: ReinforceConfig, context: Context) -> Setup:
    rl, replay, objects = config.rl, config.replay, context.objects
    config = config.with_lengths(rl.cycles_per_epoch * rl.updates_per_cycle)
    optimizer = context.optimizer(config)
    agent = make_agent(config.agent, objects)

    testers = rl.envs + rl.overlap  # one takes the learner's core, which is idle in a test
    envs = [make_env(config.env, objects) for _ in range(rl.envs + testers)]
    test_env = envs[-1]
    spaces = Spaces.of(test_env.observation_space, test_env.action_space)
    probe = environments.probe(test_env, spaces)
    time_limit = time_limit_of(test_env, config.env)
    if replay.capacity < (longest := time_limit or len(probe.rewards)):
        raise UserError(f"replay.capacity: must hold a whole episode, so at least {longest}")
    _refuse_idle_options(config, agent, spaces)
    if config.stop_at is not None and probe.success is not None and not 0 < config.stop_at <= 1:
        raise UserError(f"stop_at: a success rate lies above 0 and up to 1, not {config.stop_at}")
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
        if agent.value_floor and hindsight.info_bytes:
            raise UserError(
                "agent.value_floor cannot bound a reward that reads info; set it to false"
            )

    network = {key: getattr(agent, key) for key in _NETWORK_KEYS}
    network["dtype"] = config.dtype
    per = Prioritized(config.schedule.horizon, **replay.priority_settings())
    cycle = Cycle(
        Learner(agent, ActorCritic(spaces, **network), optimizer, config.schedule.base_lr),
        hindsight,
        capacity=replay.capacity,
        batch_size=config.batch_size,
        updates=rl.updates_per_cycle,
        random_steps=rl.random_steps,
        prioritized=per if replay.prioritized else None,
        moved_weight=replay.moved_weight,
    )
    _try_out(cycle)
    task = Reinforce(
        Collector(cycle, Simulators(envs[: rl.envs]), config.seed, time_limit, rl.patience),
        testers=Simulators(envs[rl.envs :]),
        cycles_per_epoch=rl.cycles_per_epoch,
        steps_per_cycle=rl.steps_per_cycle,
        test_episodes=config.eval.episodes,
        overlap=rl.overlap,
    )
    env = config.env
    return Setup(
        task,
        config,
        metadata={"spaces": asdict(spaces), "network": network},
        fingerprint=hashlib.sha256(
            probe.observations.tobytes() + probe.rewards.tobytes()
        ).hexdigest(),
        description=f"{getattr(config.agent, 'name', 'your agent')}"
        f"{' with hindsight' if hindsight else ''} on {env.id or env.target or env.given}",
        goal=None
        if config.stop_at is None
        else Goal(config.stop_at, task.main_metrics, task.confirm),
    )


def _refuse_idle_options(config: ReinforceConfig, agent: Agent, spaces: Spaces) -> None:
    if config.rl.patience and not spaces.has_goals:
        raise UserError("rl.patience: the environment has no goals; set it to null")
    for key, off in ("imitate_for", "0"), ("value_floor", "false"):
        if getattr(agent, key) and config.replay.her == "none":
            raise UserError(f"agent.{key} has no effect with replay.her=none; set it to {off}")
    if agent.value_floor and agent.gamma == 1:
        raise UserError("agent.value_floor needs agent.gamma below 1; change one of them")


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
