"""CrossQ: Bhatt et al. 2024, "Batch normalization in deep reinforcement learning..."."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from holdover.layers import BatchRenorm, dense
from holdover.rl import Batch, Loss, Networks, SACAuto


class RenormalizedMLP(nn.Module):
    """Dense layers, each of which takes its input through batch renormalisation."""

    hidden: tuple[int, ...]
    outputs: int
    activation: str
    layer_norm: bool
    norm: BatchRenorm
    dtype: DTypeLike = "float32"

    @nn.compact
    def __call__(self, *inputs: Array, train: bool) -> Array:
        def layer(x: Array, width: int, dtype: DTypeLike, name: str) -> Array:
            x = self.norm.copy(name=f"{name}_renorm")(x, train)
            return dense(width, dtype, name=name)(x)

        x = jnp.concatenate(inputs, axis=-1)
        for index, width in enumerate(self.hidden):
            x = layer(x, width, self.dtype, f"hidden{index}")
            if self.layer_norm:
                x = nn.LayerNorm(name=f"norm{index}")(x)
            x = getattr(jax.nn, self.activation)(x)
        return layer(x, self.outputs, jnp.float32, "output")


def squared_td_error(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """(Q(s, a) - y)^2, summed over the critics. `td_terms` computes both."""
    q, target = nets.td
    return jnp.square(q - target[None]).sum(0), {}


def soft_policy_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """alpha * log pi(a|s) - min Q(s, a)."""
    action, log_prob = nets.pi
    value = nets.q(batch.observation, action).min(0) - nets.alpha * log_prob
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {"entropy": -log_prob}


@dataclass(frozen=True, kw_only=True)
class CrossQ(SACAuto):
    """SAC with batch renormalisation in place of target networks, so that `tau` has no effect.

    It takes from `SACAuto` only the tuning of alpha, and its settings.

    Args:
        renorm_momentum: The weight of the old statistics in each update of them.
        renorm_warmup: For how many of its updates a network uses plain batch normalisation.
    """

    critic_loss: Loss = squared_td_error
    actor_loss: Loss = soft_policy_loss
    policy_delay: int = 3
    renorm_momentum: float = 0.99
    renorm_warmup: int = 100_000

    @property
    def parts_with_targets(self) -> tuple[str, ...]:
        return ()

    def make_network(self, hidden: tuple[int, ...], outputs: int) -> nn.Module:
        norm = BatchRenorm(self.renorm_momentum, warmup=self.renorm_warmup, parent=None)
        return RenormalizedMLP(hidden, outputs, self.activation, self.layer_norm, norm)

    def td_terms(self, nets: Networks, batch: Batch, key: Array) -> tuple[Array, Array]:
        """Scores (s, a) and (s', a') in one pass, so that both share their batch statistics.

        The replay's actions and the actor's are distributed differently. In two passes, each
        would be normalised by statistics that the other never sees, and training would diverge.
        """
        action, log_prob = nets.act(batch.next_observation, key)
        both = nets.q(
            jnp.concatenate([batch.observation, batch.next_observation]),
            jnp.concatenate([batch.action, action]),
        )
        q, next_q = jnp.split(both, 2, axis=1)
        return q, nets.backup(batch, next_q.min(0) - nets.alpha * log_prob)
