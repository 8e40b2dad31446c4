"""The `agent` section as an algorithm, and an algorithm from Python as a section."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from holdover import rl
from holdover.config import user_code
from holdover.config.naming import name_of
from holdover.config.objects import Objects, given, recorder, with_captured
from holdover.config.parts import Part, optional_part
from holdover.config.schema import Section
from holdover.errors import UserError, blame
from holdover.rl import settings
from holdover.rl.agent import BUILT_IN, defaults_of, keys_of
from holdover.rl.algorithm import is_on_policy
from holdover.rl.learner import LOSSES, NETWORKS
from holdover.tasks.reinforce import stored_mix
from holdover.tasks.reinforce.config import (
    NULL_MEANS_DEFAULT,
    ReinforceConfig,
    without_other_agents_keys,
)

# The run applies these keys itself, so that an algorithm need not know them.
EXPLORING_KEYS = ("action_noise", "noise_hold", "random_actions", "random_hold")
_HINDSIGHT_KEYS = ("value_floor", "imitate_for")
RUN_KEYS = (*EXPLORING_KEYS, *_HINDSIGHT_KEYS)


def for_own_agent(config: ReinforceConfig) -> ReinforceConfig:
    """The config less a recipe's keys for other agents, which the user's class does not take.

    The class must take those of DDPG, the plainest, since any agent would be worse without them.
    The schema has done the same for a built-in agent, but it may not import the user's code.
    """
    section = config.agent
    if not isinstance(section, Part) or section.is_given or stored_mix.is_mix(section.plain()):
        return config
    with blame(f"agent._target_: {section.label}"):
        taken = section.plain().keys() - section.unknown_arguments()
    own, asked = {*taken, *keys_of("ddpg")}, config.typed + config.in_own_files
    kept = without_other_agents_keys(section.plain(), own, asked)
    return config.model_copy(update={"agent": Part.model_validate(kept)})


def make_algorithm(section: Section, objects: Objects) -> Any:
    """The algorithm that the section names, or the object that was passed in its place."""
    if stored_mix.is_mix(section.plain()):
        return stored_mix.restore(section.plain(), objects)
    if "agent" in objects or (isinstance(section, Part) and section.is_given):
        return given(objects, "agent")
    if isinstance(section, Part):
        with blame(f"agent._target_: {section.label}"):
            return _checked(_own_algorithm(section))
    own = {key: value for key, value in section.settings().items() if key not in _HINDSIGHT_KEYS}
    return BUILT_IN[section.name](**_arguments(own))  # type: ignore[attr-defined]


def make_actor(section: Section, objects: Objects) -> Any:
    """An algorithm for acting only. A built-in one is made without the user's losses."""
    entries = section.plain()
    if stored_mix.is_mix(entries):
        return stored_mix.restore(entries, objects, only_to_act=True)
    losses = () if isinstance(section, Part) else entries.keys() & LOSSES
    return make_algorithm(section.model_copy(update=dict.fromkeys(losses)), objects)


def run_settings(section: Section, algorithm: Any) -> dict[str, Any]:
    """The values of RUN_KEYS: the algorithm's attributes, or else the section's keys."""
    # An on-policy algorithm's actions must be its own, unless it asks for others.
    written = {} if is_on_policy(algorithm) else {k: x for k, x in section if k in RUN_KEYS}
    return settings.checked(written | _run_settings_of(algorithm))


def record_agent(agent: Any, section: dict[str, Any]) -> dict[str, Any]:
    """A built-in agent is recorded under the config's own keys, so `compare` shows what differs."""
    if stored_mix.is_mix(section):
        return stored_mix.record_beside(_checked(agent), section)
    if name := _built_in_name(agent, section):
        return _record_keys(agent, name, section)
    own = _run_settings_of(_checked(agent))
    return recorder(*(key for key in RUN_KEYS if key not in own))(agent, section)


def _run_settings_of(algorithm: Any) -> dict[str, Any]:
    values = {key: getattr(algorithm, key, None) for key in RUN_KEYS}
    return {key: value for key, value in values.items() if value is not None}


def _record_keys(agent: Any, name: str, section: dict[str, Any]) -> dict[str, Any]:
    """The section that conf/agent/NAME.yaml would give. Keys left to the run keep their value."""
    defaults = defaults_of(type(agent))
    recorded: dict[str, Any] = {"name": name}
    for key, default in keys_of(name).items():
        value = getattr(agent, key, None)
        if key in RUN_KEYS and value is None:
            value = section.get(key, default)
        elif key in (*NULL_MEANS_DEFAULT, *LOSSES) and value == defaults[key]:
            value = None
        elif key in (*LOSSES, *NETWORKS):
            value = with_captured({"given": name_of(value)}, value)
        recorded[key] = list(value) if isinstance(value, tuple) else value
    return recorded


def _built_in_name(agent: Any, section: dict[str, Any]) -> str | None:
    """The name of a built-in agent, if the config's keys can describe it.

    They cannot where the section names code, since a resume would take the object for that code.
    """
    name = next((name for name, kind in BUILT_IN.items() if type(agent) is kind), None)
    if name is None or "given" in section or any(user_code.references(section)):
        return None
    unlisted = {k: v for k, v in defaults_of(type(agent)).items() if k not in keys_of(name)}
    return name if all(getattr(agent, key) == value for key, value in unlisted.items()) else None


def _checked(agent: Any) -> Any:
    if inspect.isclass(agent) or not isinstance(agent, rl.Algorithm):
        raise UserError(
            "agent: expected an object with the methods init, act and update, "
            f"such as holdover.rl.td3(), not {agent!r}"
        )
    return agent


def _own_algorithm(section: Part) -> Any:
    written, unknown = section.written_arguments(), section.unknown_arguments()
    parts = {
        key: optional_part(written.pop(key))
        for key in (*LOSSES, *NETWORKS)
        if isinstance(written.get(key), Mapping) and "_target_" in written[key]
    }
    refused = []
    for key, value in list(written.items()):
        if (key in NULL_MEANS_DEFAULT and value is None) or (key in RUN_KEYS and key in unknown):
            del written[key]
        elif key in unknown:
            refused.append(f"agent.{key}")
    if refused:
        raise UserError(
            f"{', '.join(refused)}: {section.label} takes no such argument; give it one, or drop "
            + " ".join(["the key with", *(f"'~{key}'" for key in refused)])
        )
    make = Part.model_validate({"_target_": section.label, **written}).resolve("agent")
    return make(**_arguments(parts))


def _arguments(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with each named loss or network in place of its section."""
    return {
        key: _part(value, key) if isinstance(value, Part) else value
        for key, value in entries.items()
        if value is not None or key not in (*NULL_MEANS_DEFAULT, *LOSSES)
    }


def _part(section: Part, key: str) -> Any:
    if section.is_given:
        return given({}, "agent")
    found = section.resolve(f"agent.{key}")
    with blame(f"agent.{key}._target_: {section.label}"):
        return found() if key in LOSSES and _is_factory(found) else found


def _is_factory(found: Any) -> bool:
    """A class makes a loss, and so does a function that has all its arguments already."""
    parameters = inspect.signature(found).parameters.values()
    is_complete = all(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in parameters)
    return is_complete or inspect.isclass(found.func if isinstance(found, partial) else found)
