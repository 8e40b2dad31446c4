"""Runs whose agent is on record as `given: Agent`, a mix of the options of DDPG, TD3 and SAC.

Such a record lists every setting, and the names of the losses and networks.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jax import Array

from holdover.config.naming import name_of
from holdover.config.objects import Objects, given
from holdover.rl import TD3, Loss, Networks, SACAuto
from holdover.rl.agent import BUILT_IN, FILLED_IN, defaults_of
from holdover.rl.learner import LOSSES, NETWORKS

_CODE = (*LOSSES, *NETWORKS)
_OURS: dict[str, Any] = {
    name_of(loss): loss for loss in (TD3.critic_loss, TD3.actor_loss, SACAuto.actor_loss)
}


@dataclass(frozen=True, kw_only=True)
class Mix(SACAuto, TD3):
    """DDPG, on which any option of the other three can be switched on."""

    actor_loss: Loss = TD3.actor_loss
    critics: int = 1
    stochastic: bool = False
    policy_delay: int = 1
    action_noise: float = 0.1
    target_noise: float = 0.0
    alpha: float = 0.0
    learn_alpha: bool = False

    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        value = TD3.next_value(self, target, observation, action, log_prob, key)
        return value - target.alpha * log_prob


def is_mix(record: Mapping[str, Any]) -> bool:
    return record.get("given") == "Agent" and "critic_loss" in record


def restore(record: Mapping[str, Any], objects: Objects, *, only_to_act: bool = False) -> Any:
    """The mix on record. Any code of the user's in it comes from the agent that is passed again.

    A built-in agent lends its losses and networks, and another one stands for the whole mix.
    """
    settings = {key: record[key] for key in defaults_of(Mix).keys() & record.keys() - set(_CODE)}
    has_networks = any(record.get(key) for key in NETWORKS)
    if "agent" not in objects and not has_networks:
        if only_to_act:
            return Mix(**settings)
        holds_code = record.get("captured", {}).keys() - {*FILLED_IN, "name"}
        if not holds_code and all(record[key] in _OURS for key in LOSSES):
            return Mix(**settings, **{key: _OURS[record[key]] for key in LOSSES})
    agent = given(objects, "agent")
    if type(agent) not in BUILT_IN.values():
        return agent
    return Mix(**settings, **{key: getattr(agent, key) for key in _CODE})


def record_beside(agent: Any, record: dict[str, Any]) -> dict[str, Any]:
    """The record with those of its values that `agent` has too, so that a resume can compare."""
    own = {key: getattr(agent, key, None) for key in defaults_of(Mix).keys() & record.keys()}
    own |= {key: own[key] and name_of(own[key]) for key in own.keys() & _CODE}
    own = {key: list(value) if isinstance(value, tuple) else value for key, value in own.items()}
    # A record may spell 1.0 as 1, which is no difference.
    return record | {k: v for k, v in own.items() if v is not None and v != record[k]}
