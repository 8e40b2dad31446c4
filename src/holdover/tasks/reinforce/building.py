"""From an agent's config to its Task."""

import hashlib
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym

from holdover.errors import UserError, blame
from holdover.rl import Learner, Spaces
from holdover.rl.cycle import Cycle
from holdover.rl.driver import Driver, filled_in
from holdover.rl.envs import environments
from holdover.rl.envs.reading import InfoReader
from holdover.rl.envs.repeatability import check_repeatable
from holdover.rl.envs.simulators import Simulators
from holdover.rl.exploring import Exploration
from holdover.rl.hindsight.relabelling import Hindsight
from holdover.rl.hindsight.rules import hindsight_for
from holdover.rl.hindsight.samplers import SAMPLERS
from holdover.rl.hindsight.wrappers import Imitation, ValueFloor
from holdover.rl.replay.priorities import Prioritized
from holdover.tasks import Context, Custom, Setup
from holdover.tasks.reinforce import checks
from holdover.tasks.reinforce.agents import make_algorithm, run_settings
from holdover.tasks.reinforce.collecting import Collector
from holdover.tasks.reinforce.config import ReinforceConfig, ReplaySection
from holdover.tasks.reinforce.envs import (
    make_env,
    reader_of,
    time_limit_of,
    warn_of_unseen_keys,
    warn_unless_lean,
)
from holdover.tasks.reinforce.preloading import preload_of
from holdover.tasks.reinforce.stopping import Stopping
from holdover.tasks.reinforce.task import Reinforce

_NETWORK_KEYS = ("hidden", "critics", "stochastic", "normalize", "layer_norm", "dtype")
_DEFAULT_K = 4.0
_HELD_OUT_FOR_A_GOAL = 100


def build(config: ReinforceConfig, context: Context) -> Setup:
    rl, replay, env = config.rl, config.replay, config.env
    config = config.with_lengths(rl.cycles_per_epoch * rl.updates_per_cycle)
    optimizer = context.optimizer(config)
    algorithm = make_algorithm(config.agent, context.objects)
    options, is_new = run_settings(config.agent, algorithm), context.stored is None
    if is_new:
        checks.refuse_idle_keys(config, algorithm, is_object="agent" in context.objects)

    # With overlap the learner has a core of its own, which one more simulator can use in a test.
    testers = rl.envs + rl.overlap
    make = partial(make_env, env, context.objects)
    envs = [make("train") for _ in range(rl.envs)]
    test_envs = [make("test") for _ in range(testers)]
    test_env, reader = test_envs[-1], reader_of(env)
    spaces = environments.spaces_of(test_env)
    test_probe = environments.probe(test_env, spaces, reader=reader)
    uses_differ = any(wrapper.only for wrapper in env.wrappers)
    # `train_env` never collects, because hindsight calls its compute_reward while the others step.
    train_env = make("train") if uses_differ else test_env
    probe = _probe_apart(train_env, spaces) if uses_differ else test_probe
    time_limit = time_limit_of(train_env, env)
    checks.check_against_env(config, spaces, probe, time_limit)
    hindsight = _hindsight(replay, context, train_env, spaces, probe)
    checks.check_against_agent(config, algorithm, options, spaces)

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
        n_step=replay.n_step,
    )
    metadata: dict[str, Any] = {"spaces": spaces.to_json()}
    with blame("agent"):
        if isinstance(algorithm, Learner):
            checks.check_networks(
                algorithm, cycle.compiled.shapes.model, is_new=not context.restoring
            )
            metadata["network"] = {key: getattr(algorithm, key) for key in _NETWORK_KEYS}
        checks.try_out(cycle, env.log)
    warn_of_unseen_keys(env, test_probe)
    warn_unless_lean(env, train_env, test_env)
    if uses_differ:
        check_repeatable(test_env, partial(make, "test"), spaces, test_probe, strict=is_new)
    strict = is_new and not (uses_differ and env.stateful)
    whole = check_repeatable(train_env, partial(make, "train"), spaces, probe, strict=strict)
    if preload := preload_of(config, cycle, train_env, context.stored or {}):
        metadata["preloaded"] = preload.check()
    collector = Collector(
        cycle,
        Simulators(envs),
        config.seed,
        time_limit,
        Exploration(**options),
        rl.random_steps,
        rl.random_decay,
        rl.patience,
        InfoReader(env.success),
    )
    task = Reinforce(
        collector,
        testers=Simulators(test_envs),
        cycles_per_epoch=rl.cycles_per_epoch,
        steps_per_cycle=rl.steps_per_cycle,
        test_episodes=config.eval.episodes,
        held_out_episodes=_held_out_episodes(config, context, metadata.get("preloaded", {})),
        test_limit=time_limit_of(test_env, env),
        reader=reader,
        has_success=whole.success is not None,
        overlap=rl.overlap,
        preload=preload,
        ema=config.ema,
    )
    name = config.agent.label if isinstance(config.agent, Custom) else config.agent.plain()["name"]
    signature = probe.observations.tobytes() + probe.rewards.tobytes()
    stopping = Stopping(task.play, config.seed, config.stop_confidence)
    return Setup(
        task,
        config,
        metadata=metadata,
        fingerprint=hashlib.sha256(signature).hexdigest(),
        description=f"{name}{' with hindsight' * bool(hindsight)} on "
        f"{env.id or env.target or env.given}{_describe(metadata.get('preloaded'))}",
        goal=None if config.stop_at is None else stopping.goal(config.stop_at),
    )


def _held_out_episodes(config: ReinforceConfig, context: Context, preloaded: dict[str, Any]) -> int:
    if config.stop_at is not None:
        return max(config.eval.episodes, _HELD_OUT_FOR_A_GOAL)
    is_chosen = config.may_be_chosen or context.selected or preloaded.get("is_chosen")
    return config.eval.episodes if is_chosen else 0


def _describe(preloaded: dict[str, Any] | None) -> str:
    if not preloaded:
        return ""
    return f", from {preloaded['episodes']:,} episodes of {preloaded['steps']:,} steps in all"


def _probe_apart(train_env: gym.Env, spaces: Spaces) -> environments.Episode:
    if environments.spaces_of(train_env) != spaces:
        raise UserError(
            "env.wrappers: training and tests would have different observations or actions; "
            "a wrapper that changes a space must apply to both, so leave out its `only`"
        )
    return environments.probe(train_env, spaces)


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
    is_new = context.stored is None
    rules = hindsight_for(
        env, spaces, probe, sampler=sampler, k=k, info_bytes=replay.info_bytes, strict=is_new
    )
    return replace(rules, past_goals=replay.past_goals or 0.0)


def _wrapped(algorithm: Any, hindsight: Hindsight | None, floor: bool, imitate_for: int) -> Any:
    if not (floor or imitate_for):
        return algorithm
    if hindsight is None:
        key, off = ("imitate_for", "0") if imitate_for else ("value_floor", "false")
        raise UserError(f"agent.{key} has no effect with replay.her=none; set it to {off}")
    if imitate_for:
        algorithm = Imitation.of(algorithm, hindsight, imitate_for)
    return ValueFloor(algorithm, hindsight) if floor else algorithm
