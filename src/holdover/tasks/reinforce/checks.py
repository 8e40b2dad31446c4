"""What is checked of an agent, its environment and its config before a run exists."""

import logging
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Var

from holdover.core.compiling import shared
from holdover.core.modules import check_training_mode, layers_stuck_in_eval
from holdover.core.task import State, Variables
from holdover.errors import UserError, blame
from holdover.rl import DQN, PPO, Learner, Perception, Spaces, settings
from holdover.rl.agent import BUILT_IN, defaults_of
from holdover.rl.algorithm import is_on_policy
from holdover.rl.cycle import Cycle
from holdover.rl.driver import Driver, filled_in
from holdover.rl.envs import environments
from holdover.rl.rollouts import Rollouts
from holdover.runs.metrics import is_time
from holdover.tasks.reinforce.agents import EXPLORING_KEYS
from holdover.tasks.reinforce.config import COLUMNS, ReinforceConfig
from holdover.tasks.reinforce.scores import OF_A_GOAL
from holdover.trees import flatten

_log = logging.getLogger(__name__)


def refuse_idle_keys(config: ReinforceConfig, algorithm: Any, *, is_object: bool) -> None:
    """Refuses a setting that the user gave for this very run, and that would have no effect.

    A recipe's own settings pass, so that it can be swept over agents or trained offline. So does a
    value that turns something off.
    """
    values = flatten(config.plain())
    asked = {key for key in config.typed if _is_on(key, values.get(key))}
    if is_object and type(algorithm) in BUILT_IN.values():
        own = {key: (getattr(algorithm, key), x) for key, x in defaults_of(type(algorithm)).items()}
        asked |= {f"agent.{key}" for key, (value, usual) in own.items() if value and value != usual}
    for reason, keys in _idle_keys(config, algorithm):
        for key in sorted(asked.intersection(keys)):
            raise UserError(f"{key} has no effect {reason}; leave it out")


def _is_on(key: str, value: Any) -> bool:
    """A draw that is held for one step is not held."""
    return bool(value) and not (key.endswith("_hold") and value == 1)


def _idle_keys(config: ReinforceConfig, agent: Any) -> Iterator[tuple[str, Sequence[str]]]:
    """Each circumstance of this run, with the keys that it leaves without effect."""
    rl = config.rl
    if is_on_policy(agent):
        lacking = [f"agent.{key}" for key in EXPLORING_KEYS if not hasattr(agent, key)]
        yield from config.idle_in_rollouts(explores=len(lacking) < len(EXPLORING_KEYS))
        yield "on an on-policy agent that has no attribute of that name", lacking
    if not rl.steps_per_cycle:
        of_cycles = ("rl.random_steps", "rl.random_decay", "rl.patience", "rl.overlap")
        exploring = (*of_cycles, *(f"agent.{key}" for key in EXPLORING_KEYS))
        yield "offline, where rl.steps_per_cycle=0 and nothing explores", exploring
    if config.stop_at is None:
        yield "without stop_at", ["stop_confidence"]
    if not any(wrapper.only == "train" for wrapper in config.env.wrappers):
        yield "without a wrapper that has `only: train`", ["env.stateful"]
    if getattr(agent, "optimizer", ...) is not None:
        of_steps = [key for key in config.typed if key.startswith(("optimizer.", "schedule."))]
        yield "on an agent that has no attribute `optimizer = None`", of_steps
    # Only for a built-in agent is it known what its keys do.
    if type(agent) not in BUILT_IN.values():
        return
    if not agent.memory:
        yield "without agent.memory", ["agent.memory_size"]
    if isinstance(agent, PPO):
        return
    if not (agent.random_actions or rl.random_steps or rl.random_decay):
        yield "without random actions", ["agent.random_hold"]
    if getattr(agent, "target_noise", None) == 0:
        yield "with agent.target_noise=0", ["agent.target_noise_clip"]
    if not isinstance(agent, Learner):
        return
    if not (agent.stochastic or agent.action_noise):
        yield "on a deterministic actor with agent.action_noise=0", ["agent.noise_hold"]
    if agent.critics == 1:
        yield "with one critic", ["agent.optimistic"]
    if not agent.parts_with_targets:
        yield f"on {type(agent).__name__}, which has no target networks", ["agent.tau"]
    if agent.actor and agent.critic_hidden is not None:
        yield "beside agent.actor and agent.critic_hidden", ["agent.hidden"]
    if agent.actor and agent.critic:
        shaping = ("hidden", "activation", "layer_norm", "renorm_momentum", "renorm_warmup")
        yield "beside agent.actor and agent.critic", [f"agent.{key}" for key in shaping]


def check_against_agent(
    config: ReinforceConfig, algorithm: Any, options: dict[str, Any], spaces: Spaces
) -> None:
    if config.replay.n_step > 1 and not hasattr(algorithm, "gamma"):
        raise UserError("replay.n_step discounts by the agent's attribute `gamma`; give it one")
    if spaces.discrete and options.get("action_noise") and not isinstance(algorithm, Learner):
        raise UserError("agent.action_noise has no effect on Discrete actions; set it to 0")
    if spaces.discrete and isinstance(algorithm, PPO) and "agent.initial_std" in config.typed:
        raise UserError("agent.initial_std has no effect on Discrete actions; leave it out")
    remembers = Driver(filled_in(algorithm, spaces=spaces), spaces).memory_size
    if isinstance(algorithm, Learner | DQN | PPO) and algorithm.memory and not remembers:
        raise UserError("agent.memory: this agent's own `act` must take `memory` and `previous`")
    if remembers and config.replay.window == 1:
        raise UserError("replay.window: a memory learns nothing from single steps; give 2 or more")
    for key in "value_floor", "imitate_for":
        if options.get(key) and (remembers or config.replay.window):
            raise UserError(f"agent.{key} works on single steps, and not on windows; turn it off")


def check_rollouts(config: ReinforceConfig, algorithm: Any) -> None:
    """Refuses what an on-policy algorithm cannot do, even where a recipe asks for it."""
    rl, replay = config.rl, config.replay
    sizes = {
        key: getattr(algorithm, key, None) for key in ("rollout_steps", "passes", "minibatches")
    }
    settings.checked(sizes)
    of_a_replay = {
        "replay.her": replay.her != "none",
        "replay.preload": replay.preload,
        "replay.sampler": replay.sampler,
        "replay.buffer": replay.buffer,
        "rl.collector": rl.collector,
        **{f"agent.{key}": getattr(algorithm, key, None) for key in ("value_floor", "imitate_for")},
    }
    for key in (key for key, value in of_a_replay.items() if value):
        raise UserError(f"{key} needs a replay, but this agent learns from rollouts; turn it off")
    steps, per_epoch = rl.envs * algorithm.rollout_steps, rl.cycles_per_epoch * rl.steps_per_cycle
    rollout = f"a rollout's {steps:,} steps (rl.envs times agent.rollout_steps)"
    if steps % algorithm.minibatches or steps < 2 * algorithm.minibatches:
        raise UserError(f"agent.minibatches: must split {rollout} into equal parts of 2 or more")
    if per_epoch < steps:
        raise UserError(
            f"rl.steps_per_cycle: an epoch's {per_epoch:,} steps are fewer than {rollout}"
        )


def check_capacity(config: ReinforceConfig, longest: int) -> None:
    if (config.replay.capacity or 0) < longest:
        raise UserError(f"replay.capacity: must hold a whole episode, so at least {longest}")


def check_against_env(config: ReinforceConfig, spaces: Spaces, probe: environments.Episode) -> None:
    if config.replay.random_shift and not spaces.images:
        raise UserError("replay.random_shift has no effect, because no observation is an image")
    if config.rl.patience and spaces.why_no_goals:
        raise UserError(
            f"rl.patience: the environment has no goals to watch, because {spaces.why_no_goals}; "
            "set it to null"
        )
    if config.stop_at is not None and probe.success is not None and not 0 < config.stop_at <= 1:
        raise UserError(f"stop_at: a success rate lies above 0 and up to 1, not {config.stop_at}")


def check_recorded_steps_stay(
    config: ReinforceConfig, recorded: Mapping[str, Any], spaces: Spaces, time_limit: int | None
) -> None:
    """A sampler may count on the recorded steps, which are the first that a full ring drops."""
    rl = config.rl
    if not (config.replay.sampler and rl.steps_per_cycle):
        return
    planned = (config.epochs * rl.cycles_per_epoch + rl.overlap) * rl.steps_per_cycle
    # The last episodes are played to their end, and each episode has a frame more than steps.
    needed = (recorded["steps"] + planned + rl.envs * (time_limit or 0)) * (1 + bool(spaces.images))
    if needed > (config.replay.capacity or 0):
        raise UserError(
            "replay.capacity: new steps would overwrite the recorded ones, from which "
            f"replay.sampler may draw; train with replay.capacity={needed} or more"
        )


def check_first_cycle(
    cycle: Cycle, algorithm: Any, from_infos: tuple[str, ...], *, is_new: bool
) -> None:
    """Traces a cycle on shapes alone, so that a faulty part is found before a run exists."""
    code = cycle.compiled
    with _advice_on_images(algorithm, cycle.driver.spaces), blame("agent"):
        _check_networks(algorithm, code.shapes.model, is_new=is_new)
        code.greedy.eval_shape(code.shapes.model, cycle.driver.blank_view)
        code.snapshot  # noqa: B018 (this traces the exploring policy)
        _, totals, _ = code.learn.eval_shape(code.shapes, np.uint32(0))
        if cycle.episodes:
            code.play_and_learn.eval_shape(code.shapes, np.uint32(0), np.int32(0))
        if cycle.buffer.n_step > 1:
            shared(_check_n_step, cycle)  # A sweep's further seeds need not trace it again.
        if isinstance(algorithm, Learner) and type(algorithm).update is not Learner.update:
            jax.eval_shape(partial(_check_encoder_learns, cycle), code.shapes)
    _check_logs(totals, from_infos)


def check_first_rollout(rollouts: Rollouts, from_infos: tuple[str, ...], *, is_new: bool) -> None:
    """As `check_first_cycle`, for an on-policy algorithm."""
    code, driver = rollouts.compiled, rollouts.player.driver
    with _advice_on_images(driver.algorithm, driver.spaces), blame("agent"):
        _check_networks(driver.algorithm, code.shapes.model, is_new=is_new)
        code.greedy.eval_shape(code.shapes.model, driver.blank_view)
        _check_logs(code.logged, from_infos)


def _check_logs(totals: Mapping[str, Any], from_infos: tuple[str, ...]) -> None:
    for name in totals:
        if name in from_infos:
            raise UserError(f"env.log: the agent logs a {name} of its own; rename it in a wrapper")
        if name in COLUMNS or is_time(name) or name.startswith(OF_A_GOAL):
            raise UserError(f"agent: a loss logs the extra `{name}`, which is taken; rename it")


@contextmanager
def _advice_on_images(algorithm: Any, spaces: Spaces) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if not spaces.images or hasattr(algorithm, "encoder"):
            raise
        raise UserError(
            "agent: if it needs a flat vector in place of an image, add Gymnasium's "
            f"FlattenObservation to env.wrappers; with the image, {error}"
        ) from error


def _check_networks(agent: Any, shapes: Variables, *, is_new: bool) -> None:
    """Finds a user's network that would train in evaluation mode."""
    if not isinstance(getattr(agent, "model", None), Perception):
        return

    def still_in(part: str, method: str, **flags: bool) -> list[str]:
        blank = jax.tree.map(lambda x: np.stack([x, x]), agent.spaces.blank_observation)
        options = {"method": method, "mutable": "batch_stats", "rngs": jax.random.key(0), **flags}
        still = layers_stuck_in_eval(lambda x: agent.model.apply(x, blank, **options)[1], shapes)
        return [name for name in still if name.startswith(part)]

    still = still_in("encoder", "inputs") if getattr(agent, "encoder", None) is not None else []
    if still:
        raise UserError(
            f"agent.encoder: an encoder has no training mode, which {still[0]} needs; "
            "leave that layer out, or use a LayerNorm"
        )
    if not isinstance(agent, Learner):
        return
    for part in (part for part in ("actor", "critic") if getattr(agent, part) is not None):
        module = getattr(agent.model, f"{part}_template").module
        still = still_in(part, "touch_all", train=True)
        check_training_mode(module, still, f"agent.{part}", is_new=is_new)
    if not (agent.parts_with_targets or "critic" in shapes["batch_stats"]):
        _log.warning(
            "agent.critic: with neither batch statistics nor a target network it may diverge; "
            "give it holdover.layers.BatchRenorm"
        )


def _check_encoder_learns(cycle: Cycle, state: State) -> None:
    if "encoder" not in state.model["params"]:
        return
    key = jax.random.key(0)
    batch, _ = cycle.sample(state, key)
    after = cycle.driver.update(state.model, state.trainer.learning, batch, key)[0]
    ours, theirs = (jax.tree.leaves(each["params"]["encoder"]) for each in (state.model, after))
    if all(map(operator.is_, ours, theirs)):
        raise UserError(
            "agent: its own `update` never trains the encoder of its images or its memory; "
            "call Learner.update from it"
        )


def _check_n_step(cycle: Cycle) -> None:
    """Finds a target that was written for single steps, and so would be discounted too little."""

    def weights(reward: Any, steps: Any, state: State) -> Any:
        key = jax.random.key(0)
        batch = cycle.sample(state, key)[0]._replace(reward=reward, steps=steps)
        return cycle.driver.update(state.model, state.trainer.learning, batch, key)[0]["params"]

    shapes = cycle.compiled.shapes
    like = jax.eval_shape(lambda state: cycle.sample(state, jax.random.key(0))[0], shapes)
    jaxpr = jax.make_jaxpr(weights)(like.reward, like.steps, shapes).jaxpr
    used = {atom for atom in jaxpr.outvars if isinstance(atom, Var)}
    for equation in reversed(jaxpr.eqns):
        if not used.isdisjoint(equation.outvars):
            used |= {atom for atom in equation.invars if isinstance(atom, Var)}
    reward, steps = jaxpr.invars[:2]
    if reward in used and steps not in used:
        raise UserError(
            "replay.n_step: the agent's TD target ignores batch.steps; form it with "
            "batch.bootstrap(next_value, gamma), or set replay.n_step=1"
        )
