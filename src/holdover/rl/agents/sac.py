"""SAC: Haarnoja et al. 2018, "Soft actor-critic algorithms and applications", with alpha fixed.

SAC maximises the return plus alpha times the policy's entropy. It has these networks:

    pi(a|s)    the actor, a Gaussian whose draws are squashed by tanh
    Q(s, a)    two critics, of which the lower counts, since one alone overrates its best actions
    Q'(s, a)   the target critics, which are slowly moving copies of those

Each update draws a batch of steps (s, a, r, s') from the replay, and then

    1. computes Q(s, a) and its target y                         `td_terms`, `next_value`
    2. takes a step of the critics on (Q(s, a) - y)^2            `squared_td_error`
    3. takes a step of the actor on alpha * log pi - min Q       `soft_policy_loss`
    4. moves Q' towards Q by the fraction `tau`

`Learner` runs these steps, and keeps the networks and their optimisers. It hands a loss the
networks as `nets`, and descends the mean of the loss's values, of which there is one a sample.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from holdover.rl import Batch, Learner, Loss, Networks


def squared_td_error(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """(Q(s, a) - y)^2, summed over the critics."""
    q, target = nets.td  # These are what `td_terms` returned.
    return jnp.square(q - target[None]).sum(0), {}


def soft_policy_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """alpha * log pi(a|s) - min Q(s, a), for an action that the actor draws now."""
    action, log_prob = nets.pi  # The gradient passes through this draw to the actor.
    value = nets.q(batch.observation, action).min(0) - nets.alpha * log_prob
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {"entropy": -log_prob}


@dataclass(frozen=True, kw_only=True)
class SAC(Learner):
    """A stochastic actor that is rewarded for its entropy too. It has `Learner`'s arguments, and:

    Args:
        alpha: The weight of the entropy.
    """

    critic_loss: Loss = squared_td_error
    actor_loss: Loss = soft_policy_loss
    critics: int = 2
    stochastic: bool = True
    action_noise: float = 0.0  # The actor's own draws explore.
    gamma: float = 0.99
    tau: float = 0.005
    alpha: float = 0.2

    def td_terms(self, nets: Networks, batch: Batch, key: Array) -> tuple[Array, Array]:
        """Q(s, a) as [critics, batch], and y = r + gamma * `next_value`.

        `backup` leaves out the next value where the episode has terminated, and passes no gradient.
        """
        action_key, value_key = jax.random.split(key)
        q = nets.q(batch.observation, batch.action)
        # The actor has no slow copy, so among the target networks it is the live one.
        action, log_prob = nets.target.act(batch.next_observation, action_key)
        value = self.next_value(nets.target, batch.next_observation, action, log_prob, value_key)
        return q, nets.backup(batch, value)

    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        """min Q'(s', a') - alpha * log pi(a'|s')."""
        return target.q(observation, action).min(0) - target.alpha * log_prob

    def entropy_weight(self, params: Mapping) -> Array | float:
        """What the losses and the target read as `nets.alpha`."""
        return self.alpha
