"""The `agent` section as an algorithm, and an algorithm from Python as a section."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from holdover import rl
from holdover.config import user_code
from holdover.config.captured import name_of
from holdover.config.objects import Objects, given, recorder, with_captured
from holdover.config.schema import Custom, Given, Own, Section
from holdover.errors import UserError, blame
from holdover.rl import settings
from holdover.rl.agent import BUILT_IN, MIXABLE, defaults_of, keys_of
from holdover.rl.exploring import Exploration
from holdover.rl.learner import LOSSES, NETWORKS
from holdover.tasks.reinforce.config import NULL_MEANS_DEFAULT, part_section

# The run applies these keys itself, so that an algorithm need not know them.
RUN_KEYS = (*(field.name for field in fields(Exploration)), "value_floor", "imitate_for")


def make_algorithm(section: Section, objects: Objects) -> Any:
    """The algorithm that the section names, or the object that was passed in its place."""
    if "agent" in objects or isinstance(section, Given):
        return given(objects, "agent")
    if isinstance(section, Own):
        with blame(f"agent._target_: {section.target}"):
            return _checked(_own_algorithm(section))
    make = getattr(rl, section.name)  # type: ignore[attr-defined]
    left_to_run = set(RUN_KEYS) - inspect.signature(make).parameters.keys()
    return make(**_arguments({k: v for k, v in section.settings().items() if k not in left_to_run}))


def make_actor(section: Section, objects: Objects) -> Any:
    """An algorithm for acting only. A built-in one is made without the user's losses."""
    entries = section.plain()
    if "agent" in objects or entries.get("given") != "Agent" or any(map(entries.get, NETWORKS)):
        losses = () if isinstance(section, Custom) else entries.keys() & LOSSES
        return make_algorithm(section.model_copy(update=dict.fromkeys(losses)), objects)
    known = defaults_of(rl.Agent).keys() - set(LOSSES)
    return rl.Agent(**{key: value for key, value in entries.items() if key in known})


def run_settings(section: Section, algorithm: Any) -> dict[str, Any]:
    """The values of RUN_KEYS: the algorithm's attributes, or else the section's keys."""
    written = {key: value for key, value in section if key in RUN_KEYS}
    own = {key: getattr(algorithm, key) for key in RUN_KEYS if hasattr(algorithm, key)}
    return settings.checked(written | own)


def record_agent(agent: Any, section: dict[str, Any]) -> dict[str, Any]:
    """A built-in agent is recorded under the config's own keys, so `compare` shows what differs."""
    if name := _unmixed_name(agent, section):
        return _record_keys(agent, name, section)
    lists_fields = isinstance(agent, rl.Agent) and (
        section.get("given") == "Agent" or _only_adds_to_agent(type(agent))
    )
    if type(_checked(agent)) is not rl.Agent and not lists_fields:
        return recorder(*(key for key in RUN_KEYS if not hasattr(agent, key)))(agent, section)
    usual, keys = getattr(rl, agent.name)(), keys_of(agent.name)
    values = {key: getattr(agent, key) for key in defaults_of(rl.Agent) if key != "name"}
    changed = {key for key, value in values.items() if value != getattr(usual, key)}
    values = {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}
    code = {key: values[key] for key in (*LOSSES, *NETWORKS) if values[key] is not None}
    # An agent is recorded as `given` if it mixes several, since no section in conf/ has its keys.
    # It is also if the section names code, so that a resume cannot mistake an object for that code.
    if lists_fields or changed - keys.keys() or any(user_code.references(section)):
        # A stored record may spell 1.0 as 1, which is no difference.
        values |= {key: section[key] for key in values if section.get(key, ...) == values[key]}
        return {"given": "Agent", **values, **{key: name_of(part) for key, part in code.items()}}
    return _record_keys(agent, agent.name, section)


def _record_keys(agent: Any, name: str, section: dict[str, Any]) -> dict[str, Any]:
    """The section that conf/agent/NAME.yaml would give. Keys the agent lacks keep their value."""
    usual = getattr(rl, name)()
    recorded: dict[str, Any] = {"name": name}
    for key, default in keys_of(name).items():
        value = getattr(agent, key, section.get(key, default))
        if key in (*NULL_MEANS_DEFAULT, *LOSSES) and value == getattr(usual, key):
            value = None
        elif key in (*LOSSES, *NETWORKS):
            value = with_captured({"given": name_of(value)}, value)
        recorded[key] = list(value) if isinstance(value, tuple) else value
    return recorded


def _unmixed_name(agent: Any, section: dict[str, Any]) -> str | None:
    """The name of a built-in agent that is no `Agent`, if the config's keys can describe it."""
    names = (name for name in BUILT_IN.keys() - MIXABLE.keys() if type(agent) is BUILT_IN[name])
    name = next(names, None)
    if name is None or "given" in section or any(user_code.references(section)):
        return None
    unlisted = defaults_of(type(agent)).items() - keys_of(name).items()
    return name if all(getattr(agent, key) == default for key, default in unlisted) else None


def _only_adds_to_agent(kind: type) -> bool:
    """Whether this subclass acts as `Agent` does, so that its runs can act without it."""
    acting = ("model", "init", "act", "other_params", "make_network", "outputs_per_critic")
    is_same = all(getattr(kind, name) is getattr(rl.Agent, name) for name in acting)
    return is_same and kind is not rl.Agent


def _checked(agent: Any) -> Any:
    if inspect.isclass(agent) or not isinstance(agent, rl.Algorithm):
        raise UserError(
            "agent: expected an object with the methods init, act and update, "
            f"such as holdover.rl.td3(), not {agent!r}"
        )
    return agent


def _own_algorithm(section: Own) -> Any:
    parameters = inspect.signature(pkgutil.resolve_name(section.target)).parameters
    written = dict(section.model_extra or {})
    parts = {
        key: part_section(written.pop(key))
        for key in (*LOSSES, *NETWORKS)
        if isinstance(written.get(key), Mapping) and "_target_" in written[key]
    }
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    refused = []
    for key, value in list(written.items()):
        is_taken = takes_any or key in parameters or key == "_partial_"
        if (key in NULL_MEANS_DEFAULT and value is None) or (key in RUN_KEYS and not is_taken):
            del written[key]
        elif not is_taken:
            refused.append(f"agent.{key}")
    if refused:
        raise UserError(
            f"{', '.join(refused)}: {section.target} takes no such argument; give it one, or drop "
            + " ".join(["the key with", *(f"'~{key}'" for key in refused)])
        )
    make = user_code.function(Own(_target_=section.target, **written), "agent")
    return make(**_arguments(parts))


def _arguments(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with each named loss or network in place of its section."""
    return {
        key: _part(value, key) if isinstance(value, Custom) else value
        for key, value in entries.items()
        if value is not None or key not in (*NULL_MEANS_DEFAULT, *LOSSES)
    }


def _part(section: Custom, key: str) -> Any:
    if section.is_given:
        return given({}, "agent")
    found = user_code.function(section, f"agent.{key}")
    with blame(f"agent.{key}._target_: {section.label}"):
        return found() if key in LOSSES and _is_factory(found) else found


def _is_factory(found: Any) -> bool:
    """A class makes a loss, and so does a function that has all its arguments already."""
    parameters = inspect.signature(found).parameters.values()
    is_complete = all(p.default is not p.empty or p.kind is p.VAR_KEYWORD for p in parameters)
    return is_complete or inspect.isclass(found.func if isinstance(found, partial) else found)
