"""An on-policy algorithm: PQN (Gallici et al. 2024), Q-learning without replay or target network.

LayerNorm keeps it stable, many environments keep its batches varied, and its targets are the
lambda-returns of each rollout.

    holdover train --config-dir examples experiment=pqn
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from holdover import rl


@dataclass(frozen=True)
class PQN:
    hidden: tuple
    rollout_steps: int
    passes: int
    minibatches: int
    gamma: float
    q_lambda: float
    random_actions: float  # The run takes these itself, since the algorithm has the attribute.

    # The run fills these in.
    spaces: rl.Spaces = None
    optimizer: rl.Optimizer = None

    def __post_init__(self) -> None:
        rl.check_settings(self)

    @property
    def model(self) -> rl.MLP:
        return rl.MLP(self.hidden, self.spaces.action_size, layer_norm=True)

    def init(self, key: Array, spaces: rl.Spaces) -> tuple[dict, dict]:
        variables = self.model.init(key, spaces.blank_observation)
        return variables, {"step": 0, "moments": self.optimizer.init(variables["params"])}

    def act(self, variables: dict, observation: Array, key: Array | None) -> Array:
        return self.model.apply(variables, observation).argmax()

    def prepare_rollout(self, variables: dict, state: dict, rollout: rl.Batch) -> tuple:
        """G_t = r + gamma * ((1 - lambda) * max Q(s') + lambda * G_(t+1)), within an episode."""
        best = self.model.apply(variables, rollout.next_observation).max(-1)

        def earlier(later: Array, step: tuple[rl.Batch, Array]) -> tuple[Array, Array]:
            row, best = step
            mixed = jnp.where(row.ended, best, best + self.q_lambda * (later - best))
            target = row.bootstrap(mixed, self.gamma)
            return target, target

        by_step = jax.tree.map(lambda x: x.swapaxes(0, 1), (rollout, best))
        return variables, state, jax.lax.scan(earlier, best[:, -1], by_step, reverse=True)[1].T

    def update(self, variables: dict, state: dict, batch: rl.Batch, key: Array) -> tuple:
        def loss(params: dict) -> tuple[Array, Array]:
            values = self.model.apply({"params": params}, batch.observation)
            errors = (values * self.spaces.as_vector(batch.action)).sum(-1) - batch.extras
            return jnp.mean(errors**2), errors

        (value, errors), grads = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        params, moments = self.optimizer.apply(
            variables["params"], grads, state["moments"], state["step"]
        )
        state = {"step": state["step"] + 1, "moments": moments}
        return {"params": params}, state, {"critic_loss": value}, errors
