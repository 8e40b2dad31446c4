"""ReBRAC (Tarasov et al. 2023): TD3 for recorded data, kept near its actions in both losses.

holdover train --config-dir examples experiment=rebrac env.id=Pendulum-v1 replay.preload=RUN
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from holdover import rl


def penalized_policy_loss(nets: rl.Networks, batch: rl.Batch, key: Array) -> tuple[Array, dict]:
    action, _ = nets.pi
    q = nets.q(batch.observation, action).min(0)
    distance = jnp.square(action - batch.action).sum(-1)
    scaled = q / jax.lax.stop_gradient(abs(q).mean())
    return nets.agent.actor_penalty * distance - scaled, {"cloning_loss": distance}


@dataclass(frozen=True, kw_only=True)
class ReBRAC(rl.TD3):
    """The target is lowered by how far the actor's next action lies from the recorded one."""

    actor_loss: rl.Loss = penalized_policy_loss
    actor_penalty: float = 0.01
    critic_penalty: float = 0.01

    def td_terms(self, nets: rl.Networks, batch: rl.Batch, key: Array) -> tuple[Array, Array]:
        action, _ = nets.target.act(batch.next_observation, key)
        noise = self.target_noise * jax.random.normal(key, action.shape)
        action = jnp.clip(
            action + noise.clip(-self.target_noise_clip, self.target_noise_clip), -1, 1
        )
        distance = jnp.square(action - batch.next_action).sum(-1)
        value = (
            nets.target.q(batch.next_observation, action).min(0) - self.critic_penalty * distance
        )
        return nets.q(batch.observation, batch.action), nets.backup(batch, value)
