"""A whole algorithm: normalised advantage functions (Gu et al. 2016), with a diagonal curvature.

Q(s, a) = V(s) - sum(P(s) * (a - mu(s))^2), so the best action is mu(s), and one network and one
loss take the place of an actor and a critic.

    holdover train --config-dir examples agent=naf
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from holdover import rl
from holdover.layers import Normalizer

NORMALIZER = Normalizer(clip=5.0)


@dataclass(frozen=True)
class NAF:
    hidden: tuple
    gamma: float
    tau: float

    # The run fills these in.
    spaces: rl.Spaces = None
    optimizer: rl.Optimizer = None

    @property
    def network(self) -> rl.MLP:
        return rl.MLP(self.hidden, outputs=1 + 2 * self.spaces.action_size)

    def heads(self, variables: dict, observation: Array) -> tuple[Array, Array, Array]:
        """V(s), mu(s) and P(s)."""
        inputs = NORMALIZER.apply({"batch_stats": variables["batch_stats"]}, observation)
        outputs = self.network.apply({"params": variables["params"]}, inputs)
        mean, curvature = jnp.split(outputs[..., 1:], 2, axis=-1)
        return outputs[..., 0], jnp.tanh(mean), jax.nn.softplus(curvature)

    def init(self, key: Array, spaces: rl.Spaces) -> tuple[dict, dict]:
        blank = jnp.zeros(spaces.observation_size)
        variables = self.network.init(key, blank) | NORMALIZER.init(key, blank)
        params = variables["params"]
        return variables, {"step": 0, "target": params, "moments": self.optimizer.init(params)}

    def act(self, variables: dict, observation: Array, key: Array | None) -> Array:
        """The run adds `agent.action_noise` while it explores, so the key is not needed."""
        return self.heads(variables, observation)[1]

    def observe(self, variables: dict, observations: Array, weights: Array) -> dict:
        _, statistics = NORMALIZER.apply(
            variables, observations, weights, method="update", mutable="batch_stats"
        )
        return variables | statistics

    def update(self, variables: dict, state: dict, batch: rl.Batch, key: Array) -> tuple:
        lagging = variables | {"params": state["target"]}
        target = batch.bootstrap(self.heads(lagging, batch.next_observation)[0], self.gamma)

        def loss(params: dict) -> tuple[Array, Array]:
            value, mean, curvature = self.heads(variables | {"params": params}, batch.observation)
            errors = value - jnp.sum(curvature * (batch.action - mean) ** 2, axis=-1) - target
            return jnp.mean(batch.weight * errors**2), errors

        (value, errors), grads = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        params, moments = self.optimizer.apply(
            variables["params"], grads, state["moments"], state["step"]
        )
        state = {
            "step": state["step"] + 1,
            "target": optax.incremental_update(params, state["target"], self.tau),
            "moments": moments,
        }
        return variables | {"params": params}, state, {"td_loss": value}, errors
