"""From the arguments of `holdover.train` to a plain config that has its objects on record."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from holdover.config import user_code
from holdover.config.compose import compose, option_defaults, parse
from holdover.config.objects import Objects, key_of, lost_settings, record_objects
from holdover.errors import UserError
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import recorders_of

_log = logging.getLogger(__name__)


def config_with_objects(
    overrides: Sequence[str], config_dir: Path | None, objects: Objects
) -> dict[str, Any]:
    typed = [parse(text).key_or_group for text in overrides]
    # The default experiment is an agent's, whose keys no other task knows.
    bare = ["~experiment"] if "task" in objects and "experiment" not in typed else []
    entries = compose([*bare, *overrides], config_dir)
    user_code.allow_imports_for(entries, config_dir)
    recorders = recorders_of(spec_of(entries, objects))
    recorded = record_objects(recorders, entries, objects)
    for section in objects:
        lost = lost_settings(entries, recorded, key_of(section, recorders))
        for key in typed:
            if any(f"{name}.".startswith(f"{key}.") for name in lost):
                raise UserError(
                    f"{key} would have no effect beside {section}=...; leave one of them out"
                )
        _note_lost_recipe(lost, option_defaults(section, entries, config_dir), section)
    return recorded


def _note_lost_recipe(lost: dict[str, Any], defaults: dict[str, Any], section: str) -> None:
    """Warns of the experiment's tuned settings that an object replaces, which are easy to miss."""
    tuned = [f"{key}={value}" for key, value in lost.items() if defaults.get(key, value) != value]
    if tuned:
        _log.warning(
            "%s=... takes the place of the experiment's %s; give your object those settings "
            "if you mean to keep them",
            section,
            ", ".join(tuned),
        )
