"""TQC: Kuznetsov et al. 2020, "Controlling overestimation bias with truncated mixture..."."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from holdover import UserError
from holdover.rl import Batch, Loss, Networks, SACAuto


def quantile_huber(quantiles: Array, atoms: Array) -> Array:
    """The quantile regression loss of Dabney et al. 2018, for each sample.

    Args:
        quantiles: The estimates, as (critics, quantiles, batch), at evenly spread levels.
        atoms: Draws from the target distribution, as (atoms, batch). They get no gradient.
    """
    count, fixed = quantiles.shape[1], lax.stop_gradient(quantiles)
    levels = ((jnp.arange(count) + 0.5) / count)[None, :, None]

    def add(sums: tuple[Array, Array], atom: Array) -> tuple[tuple[Array, Array], None]:
        errors = atom[None, None] - fixed
        clipped = jnp.clip(errors, -1, 1)
        pull = jnp.where(errors < 0, 1 - levels, levels) * clipped
        return (sums[0] + pull * (errors - clipped / 2), sums[1] - pull), None

    # The losses and their slopes are summed an atom at a time. Autodiff would store several arrays
    # with a value for every pair of a quantile and an atom, which takes longer than the networks.
    zeros = jnp.zeros_like(fixed)
    (losses, slopes), _ = lax.scan(add, (zeros, zeros), lax.stop_gradient(atoms), unroll=2)
    return (losses + slopes * (quantiles - fixed)).mean((0, 1)) / len(atoms)


def without_highest(atoms: Array, count: int) -> Array:
    """All but the `count` highest of each column, in no order. On a CPU a sort takes far longer."""
    for _ in range(count):
        is_highest = jnp.arange(len(atoms))[:, None] == atoms.argmax(0)[None]
        atoms = jnp.where(is_highest, atoms[-1:], atoms)[:-1]
    return atoms


def quantile_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """Each critic's quantiles regress on the same atoms, r + gamma * `next_value`."""
    _, atoms = nets.td
    return quantile_huber(nets.critic_outputs(batch.observation, batch.action), atoms), {}


def mean_policy_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """alpha * log pi(a|s) - the mean of all quantiles. Only the target is truncated."""
    action, log_prob = nets.pi
    value = nets.q(batch.observation, action).mean(0) - nets.alpha * log_prob
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {"entropy": -log_prob}


@dataclass(frozen=True, kw_only=True)
class TQC(SACAuto):
    """SAC whose critics estimate quantiles of the return, of which the target drops the highest.

    It takes from `SACAuto` only the tuning of alpha, and its settings.

    Args:
        quantiles: How many quantiles each critic estimates.
        dropped_quantiles: How many of the highest the target drops, for each critic.
    """

    critic_loss: Loss = quantile_loss
    actor_loss: Loss = mean_policy_loss
    quantiles: int = 25
    dropped_quantiles: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.quantiles:
            raise UserError(
                f"agent.dropped_quantiles: must be less than agent.quantiles, {self.quantiles}, "
                f"not {self.dropped_quantiles}"
            )

    @property
    def outputs_per_critic(self) -> int:
        return self.quantiles

    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        """The lowest of all target critics' quantiles, pooled, minus alpha * log pi(a'|s')."""
        pooled = target.critic_outputs(observation, action).reshape(-1, len(action))
        kept = without_highest(pooled, self.critics * self.dropped_quantiles)
        return kept - target.alpha * log_prob[None]
