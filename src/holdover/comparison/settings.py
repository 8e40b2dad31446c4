"""A config as dotted keys, with each value spelled as an override would spell it."""

from collections.abc import Mapping
from typing import Any

from holdover.trees import flatten

Settings = dict[str, str]

OBJECT = " (object)"  # follows the name of a section that was passed from Python as an object
_NAMING_KEYS = ("name", "_target_", "given")


def settings_of(config: Mapping[str, Any]) -> Settings:
    """A section is filed under its own key by its name: {agent: {name: sac}} is agent=sac."""
    settings: Settings = {}
    entries = flatten(config)
    for key, value in entries.items():
        section, _, leaf = key.rpartition(".")
        if leaf == "given" and section and value is None:  # This says that it was no object.
            continue
        names_it = leaf == "given" or (leaf in _NAMING_KEYS and not entries.get(f"{section}.given"))
        if names_it and section and value and section not in settings:
            settings[section] = spell(value) + OBJECT * (leaf == "given")
        elif value != {}:
            settings[key] = spell(value)
    return settings


def setting_key(key: str) -> str:
    """The key under which `settings_of` files an option: agent.name is agent."""
    section, _, leaf = key.rpartition(".")
    return section if section and leaf in _NAMING_KEYS else key


def spell(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # gamma=1 and gamma=1.0 are one choice.
    if isinstance(value, list):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{k}:{spell(v)}" for k, v in value.items())) + "}"
    return str(value)
