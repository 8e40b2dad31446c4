"""The keys of `task: reinforce`. conf/ has their defaults, and docs/rl.md their meaning."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from holdover.config.common import Every, RunConfig
from holdover.config.schema import (
    AnySection,
    Count,
    Flag,
    Natural,
    NonNegative,
    Own,
    Positive,
    Probability,
    Real,
    Section,
    one_of,
)


class Ddpg(Section):
    name: str
    hidden: tuple[Count, ...]
    normalize: Flag
    layer_norm: Flag
    gamma: Probability
    tau: Annotated[Probability, Field(gt=0)]
    policy_delay: Count
    target_clip: tuple[Real, ...] | None
    value_floor: Flag = False
    action_l2: NonNegative
    action_noise: NonNegative
    random_actions: Probability
    random_hold: Annotated[Real, Field(ge=1)]
    imitate_for: Natural = 0
    actor_lr: Positive | None
    critic_lr: Positive | None
    critic_loss: Own | None
    actor_loss: Own | None

    @field_validator("critic_loss", "actor_loss", mode="before")
    @classmethod
    def _is_built_in_without_a_target(cls, loss: object) -> object:
        """So that one sweep can hold both: `agent.critic_loss._target_=null,module.name`."""
        return None if isinstance(loss, dict) and loss.get("_target_", "") is None else loss

    @field_validator("target_clip")
    @classmethod
    def _is_a_range(cls, bounds: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if bounds is not None and not (len(bounds) == 2 and bounds[0] < bounds[1]):
            raise ValueError(f"must be [low,high] with low below high, not {list(bounds)}")
        return bounds


class Td3(Ddpg):
    target_noise: NonNegative
    target_noise_clip: NonNegative


class Sac(Ddpg):
    alpha: NonNegative


class SacAuto(Ddpg):
    alpha: Positive
    alpha_lr: Positive | None
    target_entropy: Real | None


class Env(Section):
    id: str | None
    target: str | None = Field(alias="_target_", default=None)
    given: str | None = None
    kwargs: dict[str, JsonValue]
    max_episode_steps: Count | None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.id and self.target:
            raise ValueError("give env.id or env._target_, not both; add env.id=null")
        if not (self.id or self.target or self.given):
            raise ValueError("name an environment, for example env.id=Pendulum-v1")
        return self

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class Replay(Section):
    capacity: Annotated[Count, Field(le=2**30)]
    her: Literal["future", "final", "episode", "none"]
    k: Positive | None
    info_bytes: Count | None
    moved_weight: Positive | None
    prioritized: Flag
    alpha: Probability | None
    beta: Probability | None
    epsilon: Positive | None

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        for key in ("k", "info_bytes", "moved_weight"):
            if self.her == "none" and getattr(self, key) is not None:
                raise ValueError(f"replay.{key} has no effect with replay.her=none; leave it null")
        if self.priority_settings() and not self.prioritized:
            key = next(iter(self.priority_settings()))
            raise ValueError(f"replay.{key} has no effect without replay.prioritized=true")
        return self

    def priority_settings(self) -> dict[str, float]:
        return {k: v for k, v in self if k in ("alpha", "beta", "epsilon") and v is not None}


class Rhythm(Section):
    cycles_per_epoch: Count
    steps_per_cycle: Count
    updates_per_cycle: Count
    random_steps: Natural
    patience: Count | None = None
    envs: Annotated[Count, Field(le=256)]
    overlap: Flag


class Eval(Every):
    episodes: Count


class ReinforceConfig(RunConfig):
    stop_at: Real | None
    eval: Eval
    agent: Annotated[
        AnySection, one_of({"ddpg": Ddpg, "td3": Td3, "sac": Sac, "sac_auto": SacAuto})
    ]
    env: Env
    replay: Replay
    rl: Rhythm

    def plain(self) -> dict[str, Any]:
        return super().plain() | {"env": self.env.plain()}
