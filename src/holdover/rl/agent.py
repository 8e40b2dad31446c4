"""A function that makes each built-in agent, and `Agent`, which mixes DDPG, TD3 and SAC."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from jax import Array

from holdover.errors import UserError, suggest
from holdover.rl import DDPG, DQN, SAC, TD3, TQC, CrossQ, Loss, Networks, SACAuto
from holdover.rl.learner import LOSSES

MIXABLE: dict[str, type] = {"ddpg": DDPG, "td3": TD3, "sac": SAC, "sac_auto": SACAuto}
BUILT_IN: dict[str, type] = MIXABLE | {"tqc": TQC, "crossq": CrossQ, "dqn": DQN}
FILLED_IN = ("spaces", "optimizer", "dtype")  # A run sets these attributes of any algorithm.
_DOCUMENTED_ARGUMENT = re.compile(r"^( {4}(\w+): .*\n(?: {8}.*\n)*)", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Agent(SACAuto, TD3):
    """DDPG, on which any option of `TD3`, `SAC` and `SACAuto` can be switched on.

    `ddpg`, `td3`, `sac` and `sac_auto` return one, and list its other arguments.

    Args:
        value_floor: With hindsight, whether a relabelled TD target is raised to the return that
            its own episode achieved.
        imitate_for: With hindsight, for how many updates the actor also imitates the actions that
            led the achieved goal to move.
        name: The built-in agent under whose name a run records this one.
    """

    actor_loss: Loss = DDPG.actor_loss
    critics: int = DDPG.critics
    stochastic: bool = DDPG.stochastic
    policy_delay: int = DDPG.policy_delay
    action_noise: float = DDPG.action_noise
    target_noise: float = 0.0
    alpha: float = 0.0
    learn_alpha: bool = False

    value_floor: bool = False
    imitate_for: int = 0
    name: str = field(default="ddpg", compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name not in MIXABLE:
            raise UserError(f"agent.name: there is no {self.name}; {suggest(self.name, MIXABLE)}")

    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        value = TD3.next_value(self, target, observation, action, log_prob, key)
        return value - target.alpha * log_prob


def defaults_of(kind: type) -> dict[str, Any]:
    return {each.name: each.default for each in fields(kind) if each.name not in FILLED_IN}


def keys_of(name: str) -> dict[str, Any]:
    """The config keys of a built-in agent, with their defaults."""
    own = defaults_of(BUILT_IN[name])
    own["value_floor"] = Agent.value_floor
    if "actor_loss" in own:
        own["imitate_for"] = Agent.imitate_for
    return {k: v for k, v in own.items() if k not in ("stochastic", "learn_alpha")}


def _maker(name: str) -> Callable[..., Any]:
    """Builds `td3` or its like, with a signature and a docstring taken from the agent's class."""
    kind = BUILT_IN[name]
    made, named = (Agent, {"name": name}) if name in MIXABLE else (kind, {})
    types = {each.name: each.type for each in fields(made)}
    keys = {key: default for key, default in keys_of(name).items() if key in types}

    def make(**settings: Any) -> Any:
        for key in settings.keys() - types.keys():
            is_the_runs = key in keys_of(name)
            hint = f"pass 'agent.{key}=...' beside it" if is_the_runs else suggest(key, keys)
            raise UserError(f"{name}() has no argument {key}; {hint}")
        # A config's null means this agent's own loss, which need not be that of `Agent`.
        settings = {k: v for k, v in settings.items() if v is not None or k not in LOSSES}
        return made(**defaults_of(kind) | named | settings)

    parameter = inspect.Parameter
    parameters = [
        parameter(key, parameter.KEYWORD_ONLY, default=default, annotation=types[key])
        for key, default in keys.items()
    ]
    parameters.append(parameter("settings", parameter.VAR_KEYWORD))
    docs = "".join(f"{inspect.getdoc(base)}\n" for base in made.__mro__)
    entries = {key: text for text, key in _DOCUMENTED_ARGUMENT.findall(docs)}
    others = ", such as another agent's option" * (made is Agent)
    make.__doc__ = (
        f"{inspect.getmodule(kind).__doc__}\n\nArgs:\n{''.join(entries[key] for key in keys)}"
        f"    settings: Any other argument of `{made.__name__}`{others}.\n"
    )
    make.__signature__ = inspect.Signature(parameters, return_annotation=made)  # type: ignore[attr-defined]
    make.__name__ = make.__qualname__ = name
    return make


ddpg, td3, sac, sac_auto, tqc, crossq, dqn = map(_maker, BUILT_IN)
