"""SAC with a learned alpha: section 5 of Haarnoja et al. 2018."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from holdover import UserError
from holdover.rl import Batch, Learner, Learning, Loss, Networks


def squared_td_error(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """(Q(s, a) - y)^2, summed over the critics, where y = r + gamma * `next_value`."""
    q, target = nets.td
    return jnp.square(q - target[None]).sum(0), {}


def soft_policy_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """alpha * log pi(a|s) - min Q(s, a)."""
    action, log_prob = nets.pi
    value = nets.q(batch.observation, action).min(0) - nets.alpha * log_prob
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {"entropy": -log_prob}


def alpha_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """Lowers alpha while the entropy is above its target, and raises it while it is below."""
    _, log_prob = nets.pi
    wanted, usual = nets.agent.target_entropy, nets.agent.usual_entropy * batch.action.shape[-1]
    surplus = -log_prob - (usual if wanted is None else wanted)
    return nets.params["log_alpha"] * surplus, {"alpha": jnp.asarray(nets.alpha)}


@dataclass(frozen=True, kw_only=True)
class SACAuto(Learner):
    """SAC that tunes alpha so as to hold the actor's entropy at a target.

    Args:
        alpha: The weight of the entropy at the start.
        learn_alpha: Whether alpha is tuned.
        target_entropy: The target. None means `usual_entropy` for each dimension of the action.
        alpha_lr: Alpha's rate in place of `schedule.base_lr`, on the same schedule.
    """

    critic_loss: Loss = squared_td_error
    actor_loss: Loss = soft_policy_loss
    critics: int = 2
    stochastic: bool = True
    action_noise: float = 0.0
    alpha: float = 0.2
    learn_alpha: bool = True
    target_entropy: float | None = None
    alpha_lr: float | None = None
    usual_entropy: ClassVar[float] = -1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learn_alpha and not self.alpha:
            raise UserError("agent.alpha: must be greater than 0 where it is learned, not 0")

    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        """min Q'(s', a') - alpha * log pi(a'|s'), for an action a' of the live actor."""
        return target.q(observation, action).min(0) - target.alpha * log_prob

    def other_params(self) -> dict:
        return {"log_alpha": jnp.log(jnp.float32(self.alpha))} if self.learn_alpha else {}

    def entropy_weight(self, params: Mapping) -> Array | float:
        return jnp.exp(params["log_alpha"]) if self.learn_alpha else self.alpha

    def update_others(
        self, variables: dict, state: Learning, batch: Batch, key: Array
    ) -> tuple[dict, Learning, dict]:
        if not self.learn_alpha:
            return {}, state, {}
        tuned, state, logs = self.descend(
            "log_alpha", alpha_loss, self.alpha_lr, variables, state, batch, key
        )
        return {"log_alpha": tuned["params"]["log_alpha"]}, state, {"alpha": logs["alpha"]}
