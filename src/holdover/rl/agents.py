"""DDPG, TD3 and SAC. They share one learner, and differ in these settings and two losses."""

from dataclasses import dataclass
from typing import Any

from holdover.rl.losses import Loss, deterministic_policy_loss, soft_policy_loss, squared_td_error


@dataclass(frozen=True, kw_only=True)
class Agent:
    """Make one with `ddpg`, `td3`, `sac` or `sac_auto`. docs/rl.md explains each field."""

    critic_loss: Loss = squared_td_error
    actor_loss: Loss = deterministic_policy_loss

    hidden: tuple[int, ...] = (256, 256)
    critics: int = 1
    stochastic: bool = False
    normalize: bool = True
    layer_norm: bool = False

    gamma: float = 0.99
    tau: float = 0.005
    policy_delay: int = 1
    target_clip: tuple[float, float] | None = None
    value_floor: bool = False
    target_noise: float = 0.0
    target_noise_clip: float = 0.5
    action_l2: float = 0.0

    alpha: float = 0.0
    learn_alpha: bool = False
    target_entropy: float | None = None

    action_noise: float = 0.1
    random_actions: float = 0.0
    random_hold: float = 1.0
    imitate_for: int = 0

    actor_lr: float | None = None
    critic_lr: float | None = None
    alpha_lr: float | None = None

    def __post_init__(self) -> None:
        # An agent is a static argument of compiled code, so it must be hashable.
        object.__setattr__(self, "hidden", tuple(self.hidden))
        if self.target_clip is not None:
            object.__setattr__(self, "target_clip", tuple(self.target_clip))


def ddpg(**settings: Any) -> Agent:
    """Lillicrap et al. 2016, "Continuous control with deep reinforcement learning"."""
    return Agent(**settings)


def td3(**settings: Any) -> Agent:
    """Fujimoto et al. 2018, "Addressing function approximation error in actor-critic methods"."""
    return ddpg(**{"critics": 2, "policy_delay": 2, "target_noise": 0.2} | settings)


def sac(**settings: Any) -> Agent:
    """Haarnoja et al. 2018, "Soft actor-critic algorithms and applications", with alpha fixed."""
    soft = {"actor_loss": soft_policy_loss, "stochastic": True, "alpha": 0.2, "action_noise": 0.0}
    return Agent(**{"critics": 2} | soft | settings)  # type: ignore[arg-type]


def sac_auto(**settings: Any) -> Agent:
    """The same, with alpha learned from its first value so as to hold the entropy at a target."""
    return sac(**{"learn_alpha": True} | settings)
