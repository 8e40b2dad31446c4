"""From an agent's config to its Task."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

import gymnasium as gym

from holdover.config.parts import Part
from holdover.errors import UserError
from holdover.rl import Buffer, Collector, Learner, Spaces
from holdover.rl.cycle import Cycle
from holdover.rl.driver import Driver, filled_in, takes
from holdover.rl.envs import environments
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.repeatability import check_repeatable
from holdover.rl.envs.simulators import Simulators
from holdover.rl.hindsight.relabelling import SAMPLERS, Hindsight
from holdover.rl.hindsight.rules import hindsight_for
from holdover.rl.hindsight.wrappers import Imitation, ValueFloor
from holdover.rl.replay.frames import Stack
from holdover.rl.replay.priorities import Prioritized
from holdover.tasks import Context, Setup
from holdover.tasks.reinforce import checks
from holdover.tasks.reinforce.agents import make_algorithm, run_settings
from holdover.tasks.reinforce.config import ReinforceConfig, ReplaySection
from holdover.tasks.reinforce.envs import (
    make_env,
    reader_of,
    time_limit_of,
    warn_of_unseen_keys,
    warn_unless_lean,
)
from holdover.tasks.reinforce.preloading import preload_of
from holdover.tasks.reinforce.scores import Stopping
from holdover.tasks.reinforce.task import Reinforce

_NETWORK_KEYS = ("hidden", "critics", "stochastic", "normalize", "layer_norm", "dtype")
_DEFAULT_K = 4.0
_HELD_OUT_FOR_A_GOAL = 100
_CAPACITY, _CAPACITY_WITH_IMAGES = 1_000_000, 100_000
_WINDOW_FOR_MEMORY = 16
_log = logging.getLogger(__name__)


def build(config: ReinforceConfig, context: Context) -> Setup:
    rl, env = config.rl, config.env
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
    uses_differ = any(wrapper.only for wrapper in env.wrappers)
    # `train_env` never collects, because hindsight calls its compute_reward while the others step.
    train_env = make("train") if uses_differ else test_env
    spaces = _spaces(test_env, train_env, algorithm, context.stored)
    test_probe = environments.probe(test_env, spaces, reader=reader)
    probe = _probe_apart(train_env, spaces) if uses_differ else test_probe
    time_limit = time_limit_of(train_env, env)
    config = _with_capacity(config, spaces)
    checks.check_against_env(config, spaces, probe, time_limit)
    hindsight = _hindsight(config.replay, context, train_env, spaces, probe)
    checks.check_against_agent(config, algorithm, options, spaces)

    algorithm = filled_in(algorithm, spaces=spaces, optimizer=optimizer, dtype=config.dtype)
    floor, imitate_for = options.pop("value_floor", False), options.pop("imitate_for", 0)
    driver = Driver(_wrapped(algorithm, hindsight, floor, imitate_for), spaces)
    buffer = _buffer(config, context, driver, hindsight, probe)
    cycle = Cycle(driver, buffer, rl.updates_per_cycle)
    metadata: dict[str, Any] = {"spaces": spaces.to_json()}
    if buffer.stacks:
        metadata["stacks"] = [stack.to_json() for stack in buffer.stacks]
    if isinstance(algorithm, Learner):
        metadata["network"] = {key: getattr(algorithm, key) for key in _NETWORK_KEYS}
    checks.check_first_cycle(cycle, algorithm, env.log, is_new=not context.restoring)
    warn_of_unseen_keys(env, test_probe)
    warn_unless_lean(env, train_env, test_env)
    if uses_differ:
        check_repeatable(test_env, partial(make, "test"), spaces, test_probe, strict=is_new)
    strict = is_new and not (uses_differ and env.stateful)
    whole = check_repeatable(train_env, partial(make, "train"), spaces, probe, strict=strict)
    if preload := preload_of(config, buffer, train_env, context.stored or {}):
        metadata["preloaded"] = preload.check()
        checks.check_recorded_steps_stay(config, metadata["preloaded"], spaces, time_limit)
    collector = _own_or(Collector, context, rl.collector, "rl.collector")(
        spaces=spaces,
        simulators=Simulators(envs),
        seed=config.seed,
        time_limit=time_limit,
        random_steps=rl.random_steps,
        random_decay=rl.random_decay,
        patience=rl.patience,
        keep_infos=bool(buffer.info_bytes),
        reader=InfoReader(env.success),
        **options,
    )
    task = Reinforce(
        collector,
        cycle,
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
    name = config.agent.label if isinstance(config.agent, Part) else config.agent.plain()["name"]
    seen = (probe.observations, probe.rewards, *probe.images.values())
    stopping = Stopping(task.play, config.seed, config.stop_confidence)
    return Setup(
        task,
        config,
        metadata=metadata,
        fingerprint=hashlib.sha256(b"".join(array.tobytes() for array in seen)).hexdigest(),
        description=f"{name}{' with hindsight' * bool(hindsight)} on "
        f"{env.id or env.target or env.given}{_describe(metadata.get('preloaded'))}",
        goal=None if config.stop_at is None else stopping.goal(config.stop_at),
    )


def _spaces(
    env: gym.Env, train_env: gym.Env, algorithm: Any, stored: Mapping[str, Any] | None
) -> Spaces:
    """A new run honours action masks if a short episode shows any."""
    if stored is not None:
        return environments.spaces_of(env, like=Spaces.from_json(stored["spaces"]))
    spaces = environments.spaces_of(env)
    masked = replace(spaces, masked=True)
    if not spaces.discrete:
        return spaces
    has_masks = environments.probe(env, masked).masks is not None
    if not has_masks and train_env is not env:
        has_masks = _probe_apart(train_env, masked).masks is not None
    if not has_masks:
        return spaces
    if takes(algorithm.act, "mask"):
        return masked
    _log.warning('agent: its `act` takes no `mask`, so info["action_mask"] is not used')
    return spaces


def _with_capacity(config: ReinforceConfig, spaces: Spaces) -> ReinforceConfig:
    capacity = config.replay.capacity or (_CAPACITY_WITH_IMAGES if spaces.images else _CAPACITY)
    replay = config.replay.model_copy(update={"capacity": capacity})
    return config.model_copy(update={"replay": replay})


def _buffer(
    config: ReinforceConfig,
    context: Context,
    driver: Driver,
    hindsight: Hindsight | None,
    probe: environments.Episode,
) -> Buffer:
    replay, images = config.replay, driver.spaces.images
    if context.stored and images:
        stacks = Stack.from_json(images, context.stored["stacks"])
    else:
        stacks = [Stack.of(image, probe.images[image.key]) for image in images]
    priorities = Prioritized(config.schedule.horizon, **replay.priority_settings())
    sampler = replay.sampler and context.part(replay.sampler, "replay.sampler")
    return _own_or(Buffer, context, replay.buffer, "replay.buffer")(
        spaces=driver.spaces,
        capacity=replay.capacity,
        batch_size=config.batch_size,
        stacks=tuple(stacks),
        hindsight=hindsight,
        prioritized=priorities if replay.prioritized else None,
        sampler=sampler,
        moved_weight=replay.moved_weight,
        n_step=replay.n_step,
        gamma=driver.algorithm.gamma if replay.n_step > 1 else 1.0,
        window=replay.window or (_WINDOW_FOR_MEMORY if driver.memory_size else None),
        memory_size=driver.memory_size,
        random_shift=replay.random_shift,
    )


def _own_or(base: Any, context: Context, section: Part | None, key: str) -> Callable[..., Any]:
    """The built-in class, or the user's subclass of it, with the section's keys as arguments."""
    if section is None:
        return base
    kind = section.resolve(key, context.objects)
    inner, arguments = getattr(kind, "func", kind), getattr(kind, "keywords", {})
    if base not in getattr(inner, "__mro__", ()):
        raise UserError(f"{key}: expected a subclass of holdover.rl.{base.__name__}, not {kind!r}")
    defaults = {field.name: field.default for field in fields(inner)}
    for field in fields(base):
        if field.name in arguments or defaults[field.name] != field.default:
            raise UserError(
                f"{key}: its {field.name} would have no effect, because the run sets that from "
                "its own keys; use the key of that name under replay, rl or agent"
            )
    return kind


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
    if environments.spaces_of(train_env, like=spaces) != spaces:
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
    sampler = SAMPLERS[her] if isinstance(her, str) else context.part(her, "replay.her")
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
