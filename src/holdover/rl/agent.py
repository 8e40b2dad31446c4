"""The built-in agents by name: their config keys, and a function that makes each."""

import inspect
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from holdover.errors import UserError, suggest
from holdover.rl import DDPG, DQN, PPO, SAC, TD3, TQC, XQC, CrossQ, SACAuto
from holdover.rl.algorithm import is_on_policy

BUILT_IN: dict[str, type] = {
    "ddpg": DDPG,
    "td3": TD3,
    "sac": SAC,
    "sac_auto": SACAuto,
    "tqc": TQC,
    "crossq": CrossQ,
    "xqc": XQC,
    "dqn": DQN,
    "ppo": PPO,
}
FILLED_IN = ("spaces", "optimizer", "dtype", "envs")  # A run sets these attributes.
_DOCUMENTED_ARGUMENT = re.compile(r"^( {4}(\w+): .*\n(?: {8}.*\n)*)", re.MULTILINE)


def defaults_of(kind: type) -> dict[str, Any]:
    return {each.name: each.default for each in fields(kind) if each.name not in FILLED_IN}


def keys_of(name: str) -> dict[str, Any]:
    """The config keys of a built-in agent, with their defaults."""
    own = defaults_of(BUILT_IN[name])
    if not is_on_policy(BUILT_IN[name]):
        own["value_floor"] = False
    if "imitate_for" in own:
        own["imitate_for"] = 0
    return {k: v for k, v in own.items() if k not in ("stochastic", "learn_alpha")}


def _maker(name: str) -> Callable[..., Any]:
    """Builds `td3` or its like: the class, with all its arguments in `help` and a typo named."""
    kind = BUILT_IN[name]
    signature = inspect.signature(kind).replace(return_annotation=kind)

    def make(**settings: Any) -> Any:
        for key in settings.keys() - signature.parameters.keys():
            if key in keys_of(name):
                hint = f"pass 'agent.{key}=...' beside it"
            elif any(key in defaults_of(other) for other in BUILT_IN.values()):
                hint = "to mix agents, write a subclass, as docs/agents.md shows"
            else:
                hint = suggest(key, defaults_of(kind))
            raise UserError(f"{name}() has no argument {key}; {hint}")
        return kind(**settings)

    docs = "".join(f"{inspect.getdoc(base)}\n" for base in kind.__mro__)
    entries = {key: text for text, key in _DOCUMENTED_ARGUMENT.findall(docs)}
    arguments = "".join(entries[key] for key in signature.parameters)
    make.__doc__ = f"{inspect.getmodule(kind).__doc__}\n\nArgs:\n{arguments}"
    make.__signature__ = signature  # type: ignore[attr-defined]
    make.__name__ = make.__qualname__ = name
    return make


ddpg, td3, sac, sac_auto, tqc, crossq, xqc, dqn, ppo = map(_maker, BUILT_IN)
