"""Two options that serve hindsight alone. Each wraps an algorithm, which need not know of it."""

from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from holdover.errors import UserError
from holdover.rl.algorithm import Batch, PerSample
from holdover.rl.hindsight.relabelling import Draw, Hindsight
from holdover.rl.losses import Loss, Networks, checked_loss
from holdover.rl.replay.ring import Transitions

_CLONING_WEIGHT = 100.0  # The weight starts at this, which suits rewards of about 1 a step.
_GAIN = 3.0  # Random actions average out to a small one, so the actor aims at a multiple of it.


@dataclass(frozen=True)
class Wrapper:
    """An algorithm whose batches get more fields, which are computed from their `Draw`."""

    inner: Any
    hindsight: Hindsight

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def annotate(self, batch: Batch, draw: Draw) -> Batch:
        return self.inner.annotate(batch, draw) if isinstance(self.inner, Wrapper) else batch


@dataclass(frozen=True)
class ValueFloor(Wrapper):
    """Raises a relabelled TD target to the return of doing as the episode did, and then staying.

    After Zhao and Xu 2022, "Faster reinforcement learning with value target lower bounding".
    """

    def __post_init__(self) -> None:
        if self.hindsight.info_bytes:
            raise UserError("agent.value_floor cannot bound a reward that reads info; turn it off")
        if not getattr(self.inner, "gamma", 1) < 1:
            raise UserError("agent.value_floor needs agent.gamma below 1; change one of them")

    def annotate(self, batch: Batch, draw: Draw) -> Batch:
        if draw.offsets is None:
            raise UserError("agent.value_floor needs a goal sampler that returns (goals, offsets)")
        return super().annotate(batch, draw)._replace(floor=self.floor(draw.rows, draw.offsets))

    def floor(self, rows: Transitions, offsets: Array) -> PerSample:
        """Each step on the way to the goal is taken to pay the batch's worst reward."""
        gamma, goal = self.inner.gamma, self.hindsight.desired(rows)
        success = self.hindsight.reward(goal, goal, rows.info)
        # Both minima keep the bound true whether or not the episode ends early.
        arrived = jnp.minimum(success, success / (1 - gamma))
        on_the_way = jnp.minimum(rows.reward.min(), 0)
        discount = gamma ** offsets.astype(jnp.float32)
        floor = (1 - discount) / (1 - gamma) * on_the_way + discount * arrived
        return jnp.where((offsets < 0) | rows.terminated, -jnp.inf, floor)


@dataclass(frozen=True)
class Imitation(Wrapper):
    """Early in training, the actor also clones the actions that led the achieved goal to move.

    Until the agent finds the object, all values are equal and the critic cannot show the way. The
    few episodes that found it by chance can, because their random actions lean towards it. The
    actor's own actions are cloned with the same gain, so it grows bolder for as long as that pays.
    """

    updates: int

    @classmethod
    def of(cls, algorithm: Any, hindsight: Hindsight, updates: int) -> "Imitation":
        if not (is_dataclass(algorithm) and "actor_loss" in algorithm.__dataclass_fields__):
            raise UserError(
                "agent.imitate_for adds to the field `actor_loss`, which this agent lacks; "
                "derive it from holdover.rl.Learner, or train without imitation by setting 0"
            )
        cloning = replace(algorithm, actor_loss=_WithCloning(algorithm.actor_loss))  # type: ignore[type-var, union-attr]
        return cls(cloning, hindsight, updates)

    def annotate(self, batch: Batch, draw: Draw) -> Batch:
        left = jnp.maximum(self.updates - draw.step, 0) / self.updates
        leads = self.hindsight.leads_to_a_move(draw.replay, draw.slots)
        weight = _CLONING_WEIGHT * jnp.square(left) * leads
        return super().annotate(batch, draw)._replace(imitation=weight)


@dataclass(frozen=True)
class _WithCloning:
    loss: Loss

    def __call__(self, nets: Networks, batch: Batch, key: PRNGKeyArray) -> tuple[Array, dict]:
        action, _ = nets.pi
        losses, extras = checked_loss(self.loss(nets, batch, key), "actor", batch)
        assert batch.imitation is not None
        return losses + batch.imitation * jnp.square(action - _GAIN * batch.action).mean(-1), extras
