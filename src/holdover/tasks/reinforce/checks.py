"""What is checked of an agent, its environment and its config before a run exists."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Var

from holdover.core.modules import check_training_mode, still_statistics
from holdover.core.task import State, Variables
from holdover.errors import UserError
from holdover.rl import Learner, Spaces
from holdover.rl.agent import BUILT_IN, defaults_of
from holdover.rl.cycle import Cycle
from holdover.rl.envs import environments
from holdover.rl.learner import NETWORKS
from holdover.runs.metrics import is_time
from holdover.tasks.reinforce.agents import EXPLORING_KEYS
from holdover.tasks.reinforce.config import COLUMNS, ReinforceConfig
from holdover.tasks.reinforce.stopping import OF_A_GOAL
from holdover.trees import flatten

_log = logging.getLogger(__name__)


def refuse_idle_keys(config: ReinforceConfig, algorithm: Any, *, is_object: bool) -> None:
    """Refuses a setting that the user gave for this very run, and that would have no effect.

    A recipe's own settings pass, so that it can be swept over agents or trained offline. So does a
    value that turns something off.
    """
    values = flatten(config.plain())
    asked = {key for key in config.typed if values.get(key)}
    if is_object and type(algorithm) in BUILT_IN.values():
        own = {key: (getattr(algorithm, key), x) for key, x in defaults_of(type(algorithm)).items()}
        asked |= {f"agent.{key}" for key, (value, usual) in own.items() if value and value != usual}
    for reason, keys in _idle_keys(config, algorithm):
        for key in sorted(asked.intersection(keys)):
            raise UserError(f"{key} has no effect {reason}; leave it out")


def _idle_keys(config: ReinforceConfig, agent: Any) -> Iterator[tuple[str, Sequence[str]]]:
    """Each circumstance of this run, with the keys that it leaves without effect."""
    rl = config.rl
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
    if not (agent.random_actions or rl.random_steps or rl.random_decay):
        yield "without random actions", ["agent.random_hold"]
    if getattr(agent, "target_noise", None) == 0:
        yield "with agent.target_noise=0", ["agent.target_noise_clip"]
    if not isinstance(agent, Learner):
        return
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


def check_against_env(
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


def check_networks(learner: Learner, shapes: Variables, *, is_new: bool) -> None:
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
    if not (learner.parts_with_targets or "critic" in shapes["batch_stats"]):
        _log.warning(
            "agent.critic: with neither batch statistics nor a target network it may diverge; "
            "give it holdover.layers.BatchRenorm"
        )


def try_out(cycle: Cycle, from_infos: tuple[str, ...]) -> None:
    """Traces a cycle on shapes alone, so that a faulty part is found before a run exists."""
    code, spaces = cycle.compiled, cycle.driver.spaces
    observation = jax.ShapeDtypeStruct((spaces.observation_size,), jnp.float32)
    code.greedy.eval_shape(code.shapes.model, observation)
    code.snapshot  # noqa: B018 (this traces the exploring policy)
    _, totals, _ = code.learn.eval_shape(code.shapes, np.uint32(0))
    for name in totals:
        if name in from_infos:
            raise UserError(f"env.log: the agent logs a {name} of its own; rename it in a wrapper")
        if name in COLUMNS or is_time(name) or name.startswith(OF_A_GOAL):
            raise UserError(f"agent: a loss logs the extra `{name}`, which is taken; rename it")
    if cycle.n_step > 1:
        _check_n_step(cycle)


def _check_n_step(cycle: Cycle) -> None:
    """Finds a target that was written for single steps, and so would be discounted too little."""

    def weights(reward: Any, steps: Any, state: State) -> Any:
        key = jax.random.key(0)
        batch = cycle.sample(state, key)[0]._replace(reward=reward, steps=steps)
        return cycle.driver.update(state.model, state.trainer.learning, batch, key)[0]["params"]

    columns = (jax.ShapeDtypeStruct((cycle.batch_size,), kind) for kind in ("float32", "int32"))
    jaxpr = jax.make_jaxpr(weights)(*columns, cycle.compiled.shapes).jaxpr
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
