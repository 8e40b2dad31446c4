"""The values that an agent's settings may take, whether they come from Python or from a config."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from holdover.errors import UserError, suggest
from holdover.layers.normalization import LONGEST_WARMUP
from holdover.rl.networks import ACTIVATIONS

Rule = Callable[[str, Any], Any]  # Takes a key and its value, and returns the value as a plain one.

_LONGEST_LIST = 256  # Tracing a network takes time for each of its layers.
_BOUNDS = {
    "above": (operator.gt, "greater than"),
    "least": (operator.ge, "greater than or equal to"),
    "most": (operator.le, "less than or equal to"),
    "below": (operator.lt, "less than"),
}


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as plain, hashable values. Those without a rule pass as they are."""
    rules = dict(_RULES)
    for group in _OF_ONE_AGENT:
        rules |= group if group.keys() <= settings.keys() else {}
    return {k: rules[k](f"agent.{k}", v) if k in rules else v for k, v in settings.items()}


def check_settings(agent: Any) -> None:
    """Checks the fields that an agent shares with the built-in ones, and makes them hashable.

    Args:
        agent: A dataclass, from whose `__post_init__` this is called. It may be frozen.
    """
    given = {field.name: getattr(agent, field.name) for field in fields(agent)}
    for name, value in checked(given).items():
        object.__setattr__(agent, name, value)


def _refuse(key: str, rule: str, value: Any) -> NoReturn:
    raise UserError(f"{key}: must be {rule}, not {value!r}")


def _number(kind: type, *, finite: bool = True, **bounds: float) -> Rule:
    def check(key: str, value: Any) -> Any:
        value = value.item() if getattr(value, "shape", None) == () else value
        if isinstance(value, bool) or not isinstance(value, Real) or (kind is int and value % 1):
            _refuse(key, "a valid integer" if kind is int else "a valid number", value)
        if math.isnan(value) or (finite and math.isinf(value)):
            _refuse(key, "a finite number", value)
        for name, bound in bounds.items():
            holds, words = _BOUNDS[name]
            if not holds(value, bound):
                _refuse(key, f"{words} {bound}", value)
        return kind(value)

    return check


def _list_of(rule: Rule) -> Rule:
    def check(key: str, values: Any) -> tuple[Any, ...]:
        values = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(values, str | dict) or not isinstance(values, Iterable):
            _refuse(key, "a valid list", values)
        values = list(values)
        if len(values) > _LONGEST_LIST:
            raise UserError(f"{key}: may have up to {_LONGEST_LIST} entries, not {len(values):,}")
        return tuple(rule(f"{key}.{index}", value) for index, value in enumerate(values))

    return check


def _optional(rule: Rule) -> Rule:
    return lambda key, value: None if value is None else rule(key, value)


def _flag(key: str, value: Any) -> bool:
    return bool(value) if isinstance(value, bool | np.bool_) else _refuse(key, "a boolean", value)


def _interval(key: str, value: Any) -> tuple[float, float]:
    bounds = _list_of(_number(float, finite=False))(key, value)
    if not (len(bounds) == 2 and bounds[0] < bounds[1]):
        _refuse(key, "[low,high] with low below high", list(bounds))
    return bounds


def _activation(key: str, name: Any) -> str:
    if name not in ACTIVATIONS:
        raise UserError(f"{key}: {name!r} is not an option; {suggest(name, ACTIVATIONS)}")
    return name


def _memory(key: str, name: Any) -> str | None:
    return name if name in (None, "gru") else _refuse(key, "gru or null", name)


_COUNT = _number(int, least=1, below=2**31)
_RULES: dict[str, Rule] = {
    "hidden": _list_of(_COUNT),
    "critic_hidden": _optional(_list_of(_COUNT)),
    "critics": _number(int, least=1, most=256),
    "activation": _activation,
    "tau": _number(float, above=0, most=1),
    "policy_delay": _COUNT,
    "target_clip": _optional(_interval),
    "target_noise_clip": _number(float, finite=False, least=0),
    "target_entropy": _optional(_number(float)),
    **dict.fromkeys(("noise_hold", "random_hold"), _number(float, least=1)),
    "imitate_for": _optional(_number(int, least=0, below=2**31)),
    "value_floor": _optional(_flag),
    **dict.fromkeys(("gamma", "random_actions"), _number(float, least=0, most=1)),
    **dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), _optional(_number(float, above=0))),
    **dict.fromkeys(
        ("action_l2", "action_noise", "target_noise", "alpha"), _number(float, least=0)
    ),
    **dict.fromkeys(("normalize", "layer_norm", "stochastic", "learn_alpha"), _flag),
}
# A group's rules apply only to an agent that has all of its keys. With only some of them, a user's
# agent may well mean something else by those names.
_OF_ONE_AGENT: tuple[dict[str, Rule], ...] = (
    {"quantiles": _number(int, least=1, most=1024), "dropped_quantiles": _number(int, least=0)},
    {
        "renorm_momentum": _number(float, least=0, below=1),
        "renorm_warmup": _number(int, least=0, most=LONGEST_WARMUP),
    },
    {"atoms": _number(int, least=2, most=1024), "optimistic": _flag},
    {"memory": _memory, "memory_size": _COUNT},
    {"dueling": _flag, "double": _flag},
    dict.fromkeys(("rollout_steps", "passes", "minibatches"), _COUNT),
    {
        "gae_lambda": _number(float, least=0, most=1),
        "clip": _number(float, finite=False, above=0),
        **dict.fromkeys(("value_weight", "entropy_weight"), _number(float, least=0)),
        "initial_std": _number(float, above=0),
        "scale_rewards": _flag,
    },
)
