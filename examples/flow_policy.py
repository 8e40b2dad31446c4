"""Q-chunking (Li et al. 2025): a flow policy that plans several actions at a time.

Flow matching imitates the chunks of actions in the replay. The agent draws some chunks, takes the
one that its critics value most, and keeps the rest of that chunk as its memory.

    holdover train --config-dir examples experiment=flow_policy
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from holdover import diffusion, rl
from holdover.layers import Normalizer

FLOW = diffusion.Process.of(diffusion.flow)
NORMALIZER = Normalizer(clip=5.0)


@dataclass(frozen=True)
class FlowPolicy:
    hidden: tuple
    chunk: int  # actions in a plan
    candidates: int
    flow_steps: int
    gamma: float
    tau: float
    memory: str = "plan"

    # The run fills these in.
    spaces: rl.Spaces = None
    optimizer: rl.Optimizer = None

    @property
    def plan_size(self) -> int:
        return self.chunk * self.spaces.action_size

    @property
    def memory_size(self) -> int:
        """The plan, and how many of its actions are left."""
        return self.plan_size + 1

    def velocity(self, params: dict, seen: Array, noisy: Array, t: Array) -> Array:
        inputs = jnp.concatenate([seen, noisy, t[:, None]], -1)
        return rl.MLP(self.hidden, outputs=self.plan_size).apply({"params": params["flow"]}, inputs)

    def values(self, params: dict, seen: Array, plans: Array) -> Array:
        critic, inputs = rl.MLP(self.hidden, outputs=1), jnp.concatenate([seen, plans], -1)
        return jnp.stack(
            [critic.apply({"params": own}, inputs)[:, 0] for own in params["critics"].values()]
        )

    def best_plans(self, params: dict, seen: Array, key: Array) -> Array:
        """For each observation, the best of some draws from the flow."""
        count, seen = len(seen), seen.repeat(self.candidates, 0)
        noise = jax.random.normal(key, (len(seen), self.plan_size))
        how = {"steps": self.flow_steps, "prediction": "velocity", "clip": 1.0}
        plans = diffusion.euler(lambda x, t: self.velocity(params, seen, x, t), FLOW, noise, **how)
        best = self.values(params, seen, plans).mean(0).reshape(count, -1).argmax(1)
        return plans[jnp.arange(count) * self.candidates + best]

    def init(self, key: Array, spaces: rl.Spaces) -> tuple[dict, dict]:
        def network(number: int, inputs: int, outputs: int) -> dict:
            blank = jnp.zeros(spaces.observation_size + self.plan_size + inputs)
            mlp = rl.MLP(self.hidden, outputs=outputs)
            return mlp.init(jax.random.fold_in(key, number), blank)["params"]

        critics = {f"q{number}": network(number, 0, 1) for number in (1, 2)}
        params = {"flow": network(0, 1, self.plan_size), "critics": critics}
        variables = {"params": params} | NORMALIZER.init(key, jnp.zeros(spaces.observation_size))
        return variables, {"step": 0, "target": params, "moments": self.optimizer.init(params)}

    def normalized(self, variables: dict, observation: Array) -> Array:
        return NORMALIZER.apply({"batch_stats": variables["batch_stats"]}, observation)

    def act(
        self, variables: dict, observation: Array, key: Array | None, memory: Array, previous: Array
    ) -> tuple[Array, Array]:
        def planned() -> Array:
            seen = self.normalized(variables, observation)[None]
            drawing = jax.random.key(0) if key is None else key
            return jnp.append(self.best_plans(variables["params"], seen, drawing)[0], self.chunk)

        memory = jax.lax.cond(memory[-1] > 0, lambda: memory, planned)
        plan, size = memory[:-1], self.spaces.action_size
        return plan[:size], jnp.append(jnp.roll(plan, -size), memory[-1] - 1)

    def observe(self, variables: dict, observations: Array, weights: Array) -> dict:
        _, statistics = NORMALIZER.apply(
            variables, observations, weights, method="update", mutable="batch_stats"
        )
        return variables | statistics

    def update(self, variables: dict, state: dict, batch: rl.Batch, key: Array) -> tuple:
        """Each window of the batch is one chunk, so its rewards need no correction."""
        plan_key, time_key, noise_key = jax.random.split(key, 3)
        seen = self.normalized(variables, batch.observation[:, 0])
        later = self.normalized(variables, batch.next_observation[:, -1])
        plans, ended = batch.action.reshape(len(seen), -1), batch.terminated[:, -1]
        discounts = self.gamma ** jnp.arange(self.chunk)[None]
        next_plans = self.best_plans(variables["params"], later, plan_key)
        next_value = self.values(state["target"], later, next_plans).mean(0)
        target = (batch.valid * discounts * batch.reward).sum(1)
        target += self.gamma**self.chunk * jnp.where(ended, 0, next_value)
        # A chunk that a time limit cut short says nothing of its last actions.
        weight = batch.weight[:, 0] * (batch.valid[:, -1] | ended)
        level = FLOW.at(diffusion.uniform(FLOW, time_key, len(plans)))
        noise = jax.random.normal(noise_key, plans.shape)

        def loss(params: dict) -> tuple[Array, tuple]:
            errors = self.values(params, seen, plans) - target[None]
            velocity = self.velocity(params, seen, level.mix(plans, noise), level.t)
            misses = jnp.square(velocity - level.target("velocity", plans, noise)).mean(1)
            logs = {"td_loss": (weight * (errors**2).mean(0)).mean()}
            logs["flow_loss"] = (weight * misses).mean()
            return sum(logs.values()), (logs, errors.mean(0))

        grads, (logs, errors) = jax.grad(loss, has_aux=True)(variables["params"])
        params, moments = self.optimizer.apply(
            variables["params"], grads, state["moments"], state["step"]
        )
        state = {
            "step": state["step"] + 1,
            "target": optax.incremental_update(params, state["target"], self.tau),
            "moments": moments,
        }
        errors = jnp.broadcast_to(errors[:, None], batch.reward.shape)
        return variables | {"params": params}, state, logs, errors
