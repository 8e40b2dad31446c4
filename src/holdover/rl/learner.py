"""The one update that every agent uses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from holdover.core.task import Variables
from holdover.errors import UserError
from holdover.optimizers import Optimizer
from holdover.rl import imitation
from holdover.rl.agents import Agent
from holdover.rl.losses import Batch, Loss, Networks, alpha_loss
from holdover.rl.networks import ActorCritic

Params = dict[str, Any]
Totals = dict[str, tuple[Array, Array]]


class Learning(struct.PyTreeNode):
    """What learning carries beside the parameters."""

    step: Array
    targets: Params
    optimizer: dict[str, optax.OptState]


@dataclass(frozen=True)
class Learner:
    agent: Agent
    model: ActorCritic
    optimizer: Optimizer
    base_lr: float

    def init(self, key: PRNGKeyArray) -> tuple[Variables, Learning]:
        blank = jnp.zeros(self.model.spaces.observation_size)
        variables = {"batch_stats": {}, **self.model.init(key, blank, method="touch_all")}
        params = variables["params"]
        if self.agent.learn_alpha:
            params["log_alpha"] = jnp.log(jnp.float32(self.agent.alpha))
        slow = ("critic",) if self.agent.stochastic else ("actor", "critic")
        return variables, Learning(
            step=jnp.int32(0),
            targets={part: jax.tree.map(jnp.copy, params[part]) for part in slow},
            optimizer={part: self.optimizer.init(params[part]) for part in params},
        )

    def optimizer_of(self, part: str) -> Optimizer:
        """A part's own rate takes the place of base_lr, and follows the same schedule."""
        agent = self.agent
        rate = {"actor": agent.actor_lr, "critic": agent.critic_lr, "log_alpha": agent.alpha_lr}
        return self.optimizer.scaled((rate[part] or self.base_lr) / self.base_lr)

    def update(
        self, params: Params, learning: Learning, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Params, Learning, Totals, Array]:
        """One step of the critics; and of the actor, alpha and the targets when they are due.

        Also gives each sample's absolute TD error before it, as a mean over the critics.
        """
        critic_key, actor_key = jax.random.split(key)
        before = self._nets(params, learning)
        q, target = before.q(batch.observation, batch.action), before.td_target(batch, critic_key)

        def critic_loss(nets: Networks, batch: Batch, key: PRNGKeyArray) -> Any:
            # XLA merges the loss's `q` with ours, but no work that follows a random draw.
            nets = replace(nets, _known=(batch, key, target))
            return _checked(self.agent.critic_loss(nets, batch, key), "critic", batch)

        params, learning, totals = self._descend(
            "critic", critic_loss, params, learning, batch, critic_key
        )
        operands = (params, learning, batch, actor_key)
        if self.agent.policy_delay == 1:
            params, learning, more = self._improve_policy(*operands)
        else:
            shapes = jax.eval_shape(self._improve_policy, *operands)[2]
            skipped = (params, learning, jax.tree.map(jnp.zeros_like, shapes))
            due = (learning.step + 1) % self.agent.policy_delay == 0
            params, learning, more = jax.lax.cond(
                due, lambda: self._improve_policy(*operands), lambda: skipped
            )
        totals = _join(totals, more, {"q_mean": _total(q)})
        return (
            params,
            learning.replace(step=learning.step + 1),
            totals,
            abs(q - target[None]).mean(0),
        )

    def _improve_policy(
        self, params: Params, learning: Learning, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Params, Learning, Totals]:
        new, learning, totals = self._descend(
            "actor", self._actor_loss, params, learning, batch, key
        )
        if self.agent.learn_alpha:
            # From the old actor and the same key, so that XLA runs the actor once for both.
            tuned, learning, more = self._descend(
                "log_alpha", alpha_loss, params, learning, batch, key
            )
            new, totals = (
                {**new, "log_alpha": tuned["log_alpha"]},
                _join(totals, {"alpha": more["alpha"]}),
            )
        live = {part: new[part] for part in learning.targets}
        targets = optax.incremental_update(live, learning.targets, self.agent.tau)
        return new, learning.replace(targets=targets), totals

    def _actor_loss(
        self, nets: Networks, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        losses, extras = _checked(self.agent.actor_loss(nets, batch, key), "actor", batch)
        if batch.imitation is not None:
            action, _ = nets.act(batch.observation, key)
            losses += batch.imitation * imitation.error(action, batch.action)
        return losses, extras

    def _descend(
        self,
        part: str,
        loss: Loss,
        params: Params,
        learning: Learning,
        batch: Batch,
        key: PRNGKeyArray,
    ) -> tuple[Params, Learning, Totals]:
        """One optimiser step on `params[part]`."""

        def objective(own: Any) -> tuple[Array, Mapping[str, Array]]:
            losses, extras = loss(self._nets({**params, part: own}, learning), batch, key)
            return jnp.mean(batch.weight * losses), extras

        (value, extras), grads = jax.value_and_grad(objective, has_aux=True)(params[part])
        own, moments = self.optimizer_of(part).apply(
            params[part], grads, learning.optimizer[part], learning.step
        )
        return (
            {**params, part: own},
            learning.replace(optimizer={**learning.optimizer, part: moments}),
            _join({f"{part}_loss": _total(value)}, {n: _total(x) for n, x in extras.items()}),
        )

    def _nets(self, params: Params, learning: Learning) -> Networks:
        return Networks(self.agent, self.model, params, learning.targets)


def _checked(result: Any, part: str, batch: Batch) -> tuple[Array, dict[str, Array]]:
    """A wrong shape would broadcast against the weights in silence."""
    shape = batch.weight.shape
    match result:
        case (losses, dict() as extras) if jnp.shape(losses) == shape:
            return losses, extras
    found = jax.tree.map(jnp.shape, result)
    raise UserError(
        f"agent.{part}_loss must return (one value a sample, a dict of extras), "
        f"with shapes ({shape}, {{...}}), not {found}"
    )


def _total(values: Array) -> tuple[Array, Array]:
    return jnp.mean(values, dtype=jnp.float32), jnp.float32(1)


def _join(*groups: Totals) -> Totals:
    names = [name for group in groups for name in group]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UserError(f"agent: a loss logs the extra `{twice}`, which is taken; rename it")
    return {name: total for group in groups for name, total in group.items()}
