"""From an agent's config to its Task."""

import math
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from holdover.config.parts import Part
from holdover.data.files import digest_of
from holdover.errors import UserError
from holdover.rl import Buffer, Collector, Learner, Spaces
from holdover.rl.algorithm import is_on_policy
from holdover.rl.cycle import Cycle
from holdover.rl.driver import Driver, filled_in, takes
from holdover.rl.envs import environments
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.jax_envs import JaxEnv, jax_env_of
from holdover.rl.envs.open_episodes import OpenEpisodes
from holdover.rl.envs.simulators import Simulators
from holdover.rl.hindsight.relabelling import SAMPLERS, Hindsight
from holdover.rl.hindsight.rules import hindsight_for
from holdover.rl.hindsight.wrappers import Imitation, ValueFloor
from holdover.rl.player import Episodes, Exploration, Player
from holdover.rl.replay.frames import Stack
from holdover.rl.replay.priorities import Prioritized
from holdover.rl.rollouts import Rollouts
from holdover.tasks import Context, Setup
from holdover.tasks.reinforce import checks
from holdover.tasks.reinforce.agents import for_own_agent, make_algorithm, run_settings
from holdover.tasks.reinforce.config import ReinforceConfig, ReplaySection
from holdover.tasks.reinforce.envs import (
    Environments,
    reader_of,
    time_limit_of,
)
from holdover.tasks.reinforce.preloading import preload_of
from holdover.tasks.reinforce.scores import Stopping
from holdover.tasks.reinforce.task import AgentTask, OffPolicyTask, OnPolicyTask

_NETWORK_KEYS = ("hidden", "critics", "stochastic", "normalize", "layer_norm", "dtype")
_DEFAULT_K = 4.0
_HELD_OUT_FOR_A_GOAL = 100
_CAPACITY, _CAPACITY_WITH_IMAGES = 1_000_000, 100_000
_WINDOW_FOR_MEMORY = 16


class Training(NamedTuple):
    """How an agent is trained. `task` still takes all that `AgentTask` has but its driver."""

    task: Callable[..., AgentTask]
    config: ReinforceConfig
    metadata: dict[str, Any]


def build(config: ReinforceConfig, context: Context) -> Setup:
    config = for_own_agent(config)
    algorithm = make_algorithm(config.agent, context.objects)
    if is_new := context.stored is None:
        checks.refuse_idle_keys(config, algorithm, is_object="agent" in context.objects)
    envs = Environments.of(config.env, context, uses_masks=takes(algorithm.act, "mask"))
    checks.check_against_env(config, envs.spaces, envs.probe)
    kind = _on_policy if is_on_policy(algorithm) else _off_policy
    make_task, config, metadata = kind(config, context, algorithm, envs)
    # With overlap the learner has a core of its own, which one more simulator can use in a test.
    testers = 1 if jax_env_of(envs.test) else config.rl.envs + config.rl.overlap
    task = make_task(
        seed=config.seed,
        testers=Simulators([*envs.copies("test", testers - 1), envs.test]),
        cycles_per_epoch=config.rl.cycles_per_epoch,
        steps_per_cycle=config.rl.steps_per_cycle,
        test_episodes=config.eval.episodes,
        held_out_episodes=_held_out_episodes(config, context, metadata.get("preloaded", {})),
        test_limit=time_limit_of(envs.test, config.env),
        reader=reader_of(config.env),
        has_success=envs.checked_episode(is_new=is_new).success is not None,
        ema=config.ema,
    )
    name = config.agent.label if isinstance(config.agent, Part) else config.agent.plain()["name"]
    env, probe = config.env, envs.probe
    seen = (probe.observations, probe.rewards, *probe.images.values())
    stopping = Stopping(task.play, config.seed, config.stop_confidence)
    return Setup(
        task,
        config,
        metadata={"spaces": envs.spaces.to_json(), **metadata},
        fingerprint=digest_of(seen),
        description=f"{name}{' with hindsight' * (config.replay.her != 'none')} on "
        f"{env.id or env.target or env.given}{_describe(metadata.get('preloaded'))}",
        goal=None if config.stop_at is None else stopping.goal(config.stop_at),
    )


def _on_policy(
    config: ReinforceConfig, context: Context, algorithm: Any, envs: Environments
) -> Training:
    rl, spaces = config.rl, envs.spaces
    checks.check_rollouts(config, algorithm)
    steps, updates = rl.envs * algorithm.rollout_steps, algorithm.passes * algorithm.minibatches
    steps_per_epoch = rl.cycles_per_epoch * rl.steps_per_cycle
    config = config.with_lengths(math.ceil(steps_per_epoch * updates / steps))
    options = run_settings(config.agent, algorithm)
    checks.check_against_agent(config, algorithm, options, spaces)
    offered = {"optimizer": context.optimizer(config), "dtype": config.dtype, "envs": rl.envs}
    driver = Driver(filled_in(algorithm, spaces=spaces, **offered), spaces, _settings(config))
    exploration = _exploration(config, options) if options else None
    player = Player(driver, InfoReader(config.env.success), exploration)
    env, simulators = jax_env_of(envs.train), None
    rollouts = Rollouts(player, env, rl.envs, _window_in_rollouts(config, driver))
    checks.check_first_rollout(rollouts, config.env.log, is_new=not context.restoring)
    if not env:
        simulators = OpenEpisodes(envs.copies("train", rl.envs), spaces, config.seed, envs.limit)
    task = partial(OnPolicyTask, driver=driver, rollouts=rollouts, simulators=simulators)
    return Training(task, config, {"rollout": steps})


def _off_policy(
    config: ReinforceConfig, context: Context, algorithm: Any, envs: Environments
) -> Training:
    rl, spaces = config.rl, envs.spaces
    config = _with_capacity(config.with_lengths(rl.cycles_per_epoch * rl.updates_per_cycle), spaces)
    checks.check_capacity(config, envs.limit or len(envs.probe.rewards))
    hindsight = _hindsight(config.replay, context, envs.train, spaces, envs.probe)
    options = run_settings(config.agent, algorithm)
    checks.check_against_agent(config, algorithm, options, spaces)
    algorithm = filled_in(
        algorithm, spaces=spaces, optimizer=context.optimizer(config), dtype=config.dtype
    )
    floor, imitate_for = options.pop("value_floor", False), options.pop("imitate_for", 0)
    driver = Driver(_wrapped(algorithm, hindsight, floor, imitate_for), spaces, _settings(config))
    buffer = _buffer(config, context, driver, hindsight, envs.probe)
    cycle = Cycle(driver, buffer, rl.updates_per_cycle)
    metadata: dict[str, Any] = {}
    if env := _env_for_one_call(config, context, envs, buffer):
        player = Player(driver, InfoReader(config.env.success), _exploration(config, options))
        cycle = replace(cycle, episodes=Episodes(player, env), envs=rl.envs)
        metadata["compiled"] = True
    if buffer.stacks:
        metadata["stacks"] = [stack.to_json() for stack in buffer.stacks]
    if isinstance(algorithm, Learner):
        metadata["network"] = {key: getattr(algorithm, key) for key in _NETWORK_KEYS}
    checks.check_first_cycle(cycle, algorithm, config.env.log, is_new=not context.restoring)
    if preload := preload_of(config, buffer, envs.train, context.stored or {}):
        metadata["preloaded"] = preload.check()
        checks.check_recorded_steps_stay(config, metadata["preloaded"], spaces, envs.limit)
    collector = _own_or(Collector, context, rl.collector, "rl.collector")(
        spaces=spaces,
        simulators=Simulators([envs.train] if env else envs.copies("train", rl.envs)),
        seed=config.seed,
        time_limit=envs.limit,
        random_steps=rl.random_steps,
        random_decay=rl.random_decay,
        patience=rl.patience,
        keep_infos=bool(buffer.info_bytes),
        reader=InfoReader(config.env.success),
        **options,
    )
    parts = {"collector": collector, "cycle": cycle, "overlap": rl.overlap, "preload": preload}
    return Training(partial(OffPolicyTask, driver=driver, **parts), config, metadata)


def _env_for_one_call(
    config: ReinforceConfig, context: Context, envs: Environments, buffer: Buffer
) -> JaxEnv | None:
    """The JAX environment, unless something about collecting or storing needs the host."""
    rl, env = config.rl, jax_env_of(envs.train)
    stores_on_host = (
        buffer.stacks or buffer.info_bytes or type(buffer).rows_of is not Buffer.rows_of
    )
    began_on_host = context.stored is not None and "compiled" not in context.stored
    if stores_on_host or began_on_host or rl.collector or rl.patience or not rl.steps_per_cycle:
        return None
    if env and rl.overlap and "rl.overlap" in config.typed:
        raise UserError("rl.overlap has no effect on a JAX environment; leave it out")
    return env


def _settings(config: ReinforceConfig) -> str:
    """All that the config says of the user's own classes that are compiled."""
    own = [part for part in (config.agent, config.replay.buffer) if isinstance(part, Part)]
    return repr([part.plain() for part in own])


def _exploration(config: ReinforceConfig, options: dict[str, Any]) -> Exploration:
    return Exploration(
        random_steps=config.rl.random_steps, random_decay=config.rl.random_decay, **options
    )


def _window_in_rollouts(config: ReinforceConfig, driver: Driver) -> int | None:
    """Windows must tile a rollout, and fill a minibatch."""
    length, given = driver.algorithm.rollout_steps, config.replay.window
    if not (given or driver.memory_size):
        return None
    longest = math.gcd(length, config.rl.envs * length // driver.algorithm.minibatches)
    fitting = [n for n in range(2, longest + 1) if longest % n == 0]
    window = given or max((n for n in fitting if n <= _WINDOW_FOR_MEMORY), default=longest)
    if window not in fitting:
        raise UserError(
            f"replay.window: windows of {given or '2 or more'} steps must divide both "
            f"agent.rollout_steps and a minibatch, whose greatest common divisor is {longest}"
        )
    return window


def _held_out_episodes(config: ReinforceConfig, context: Context, preloaded: dict[str, Any]) -> int:
    if config.stop_at is not None:
        return max(config.eval.episodes, _HELD_OUT_FOR_A_GOAL)
    is_chosen = config.may_be_chosen or context.selected or preloaded.get("is_chosen")
    return config.eval.episodes if is_chosen else 0


def _describe(preloaded: dict[str, Any] | None) -> str:
    if not preloaded:
        return ""
    return f", from {preloaded['episodes']:,} episodes of {preloaded['steps']:,} steps in all"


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
