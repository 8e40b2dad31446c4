"""From an agent's config to its Task."""

import hashlib
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from holdover.core.modules import check_training_mode, still_statistics
from holdover.core.plan import Goal
from holdover.core.task import Variables
from holdover.errors import UserError, blame
from holdover.machine import devices
from holdover.rl import Learner, Spaces
from holdover.rl.cycle import Cycle
from holdover.rl.driver import Driver, filled_in
from holdover.rl.envs import environments
from holdover.rl.envs.repeatability import warn_unless_repeatable
from holdover.rl.envs.simulators import Simulators
from holdover.rl.exploring import Exploration
from holdover.rl.hindsight.relabelling import Hindsight
from holdover.rl.hindsight.rules import hindsight_for
from holdover.rl.hindsight.samplers import SAMPLERS
from holdover.rl.hindsight.wrappers import Imitation, ValueFloor
from holdover.rl.learner import NETWORKS
from holdover.rl.replay.priorities import Prioritized
from holdover.tasks import Context, Custom, Setup
from holdover.tasks.reinforce.agents import make_algorithm, run_settings
from holdover.tasks.reinforce.collecting import Collector
from holdover.tasks.reinforce.config import ReinforceConfig, ReplaySection
from holdover.tasks.reinforce.envs import make_env, time_limit_of
from holdover.tasks.reinforce.task import Reinforce

_NETWORK_KEYS = ("hidden", "critics", "stochastic", "normalize", "layer_norm", "dtype")
_COLUMNS = ("epoch", "step", "env_steps", "lr", *Reinforce.main_metrics)
_DEFAULT_K = 4.0


def build(config: ReinforceConfig, context: Context) -> Setup:
    rl, replay, env = config.rl, config.replay, config.env
    config = config.with_lengths(rl.cycles_per_epoch * rl.updates_per_cycle)
    optimizer = context.optimizer(config)
    algorithm = make_algorithm(config.agent, context.objects)
    options = run_settings(config.agent, algorithm)

    testers = rl.envs + rl.overlap  # One more takes the learner's core, which is idle in a test.
    envs = [make_env(env, context.objects) for _ in range(rl.envs + testers)]
    test_env = envs[-1]
    spaces = Spaces.of(test_env.observation_space, test_env.action_space)
    probe, time_limit = environments.probe(test_env, spaces), time_limit_of(test_env, env)
    _check_against_env(config, spaces, probe, time_limit)
    hindsight = _hindsight(replay, context, test_env, spaces, probe)

    algorithm = filled_in(algorithm, spaces=spaces, optimizer=optimizer, dtype=config.dtype)
    floor, imitate_for = options.pop("value_floor", False), options.pop("imitate_for", 0)
    priorities = Prioritized(config.schedule.horizon, **replay.priority_settings())
    cycle = Cycle(
        Driver(_wrapped(algorithm, hindsight, floor, imitate_for), spaces),
        hindsight,
        capacity=replay.capacity,
        batch_size=config.batch_size,
        updates=rl.updates_per_cycle,
        prioritized=priorities if replay.prioritized else None,
        moved_weight=replay.moved_weight,
    )
    metadata = {"spaces": asdict(spaces)}
    with blame("agent"):
        if isinstance(algorithm, Learner):
            _check_networks(algorithm, cycle.compiled.shapes.model, is_new=not context.restoring)
            metadata["network"] = {key: getattr(algorithm, key) for key in _NETWORK_KEYS}
        _try_out(cycle)
    warn_unless_repeatable(test_env, spaces, probe)
    collector = Collector(
        cycle,
        Simulators(envs[: rl.envs]),
        config.seed,
        time_limit,
        Exploration(**options),
        rl.random_steps,
        rl.patience,
    )
    task = Reinforce(
        collector,
        testers=Simulators(envs[rl.envs :]),
        cycles_per_epoch=rl.cycles_per_epoch,
        steps_per_cycle=rl.steps_per_cycle,
        test_episodes=config.eval.episodes,
        overlap=rl.overlap,
    )
    name = config.agent.label if isinstance(config.agent, Custom) else config.agent.plain()["name"]
    signature = probe.observations.tobytes() + probe.rewards.tobytes()
    stop_at = config.stop_at
    return Setup(
        task,
        config,
        metadata=metadata,
        fingerprint=hashlib.sha256(signature).hexdigest(),
        description=f"{name}{' with hindsight' * bool(hindsight)} on "
        f"{env.id or env.target or env.given}",
        goal=None if stop_at is None else Goal(stop_at, task.main_metrics, task.confirm),
    )


def _check_against_env(
    config: ReinforceConfig, spaces: Spaces, probe: environments.Episode, time_limit: int | None
) -> None:
    if config.replay.capacity < (longest := time_limit or len(probe.rewards)):
        raise UserError(f"replay.capacity: must hold a whole episode, so at least {longest}")
    if config.rl.patience and spaces.why_no_goals:
        raise UserError(
            f"rl.patience: the environment has no goals to watch, because {spaces.why_no_goals}; "
            "set it to null"
        )
    if config.stop_at is not None and probe.success is not None and not 0 < config.stop_at <= 1:
        raise UserError(f"stop_at: a success rate lies above 0 and up to 1, not {config.stop_at}")


def _hindsight(
    replay: ReplaySection,
    context: Context,
    env: gym.Env,
    spaces: Spaces,
    probe: environments.Episode,
) -> Hindsight | None:
    if (her := replay.her) == "none":
        return None
    if isinstance(her, str):
        sampler = SAMPLERS[her]
    else:
        sampler = context.part(her, "her" if her.is_given else "replay.her")
    k = replay.k or _DEFAULT_K
    return hindsight_for(env, spaces, probe, sampler=sampler, k=k, info_bytes=replay.info_bytes)


def _wrapped(algorithm: Any, hindsight: Hindsight | None, floor: bool, imitate_for: int) -> Any:
    if not (floor or imitate_for):
        return algorithm
    if hindsight is None:
        key, off = ("imitate_for", "0") if imitate_for else ("value_floor", "false")
        raise UserError(f"agent.{key} has no effect with replay.her=none; set it to {off}")
    if imitate_for:
        algorithm = Imitation.of(algorithm, hindsight, imitate_for)
    return ValueFloor(algorithm, hindsight) if floor else algorithm


def _check_networks(learner: Learner, shapes: Variables, *, is_new: bool) -> None:
    """Finds a user's actor or critic that would train in evaluation mode."""

    def training_pass(variables: Variables) -> Any:
        blank, key = jnp.zeros((2, learner.spaces.observation_size)), jax.random.key(0)
        return learner.model.apply(
            variables, blank, train=True, method="touch_all", mutable="batch_stats", rngs=key
        )[1]

    for part in (part for part in NETWORKS if getattr(learner, part) is not None):
        still = [name for name in still_statistics(training_pass, shapes) if name.startswith(part)]
        module = getattr(learner.model, f"{part}_template").module
        check_training_mode(module, still, f"agent.{part}", is_new=is_new)


def _try_out(cycle: Cycle) -> None:
    """Traces a cycle on shapes alone, so that a faulty part is found before a run exists."""
    code, spaces = cycle.compiled, cycle.driver.spaces
    observation = jax.ShapeDtypeStruct((spaces.observation_size,), jnp.float32)
    code.greedy.eval_shape(code.shapes.model, observation)
    code.snapshot  # noqa: B018 (this traces the exploring policy)
    _, totals, _ = code.learn.eval_shape(code.shapes, np.uint32(0))
    for name in totals:
        if name in _COLUMNS or name.endswith("_time"):
            raise UserError(f"agent: a loss logs the extra `{name}`, which is taken; rename it")
    device = devices.siblings()[0]
    needed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(code.shapes.replay))
    if (memory := devices.memory_bytes(device)) and needed > memory:
        raise UserError(
            f"replay.capacity: {cycle.capacity:,} steps take {needed / 1e9:.4g} GB, "
            f"and the {devices.describe(device)} has {memory / 1e9:.4g} GB; lower it"
        )
