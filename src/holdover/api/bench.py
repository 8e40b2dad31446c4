"""Timing a config's compiled step, with no run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from holdover.api.config import user_code
from holdover.api.config.compose import compose, parse
from holdover.api.config.schema import validate
from holdover.api.kinds import kind_of
from holdover.api.training import building
from holdover.core.roofline import measure
from holdover.errors import UserError
from holdover.report.progress import say
from holdover.report.roofline import Roofline


def bench(overrides: Sequence[str], config_dir: Path | None) -> tuple[Roofline, dict[str, Any]]:
    """The measurements, and a description of the machine."""
    entries = compose(overrides, config_dir)
    for key in (parse(text).key_or_group for text in overrides):
        if key in ("run_dir", "profile"):
            raise UserError(f"{key}: bench writes no files; use it with `holdover train`")
    kind = kind_of(entries)
    config = validate(kind.schema, entries)
    user_code.allow_imports_for(entries, config_dir)
    with building(kind, config, {}, jobs=1, restoring=False) as (built, machine):
        say(f"Timing {built.description}, batch {config.batch_size}, device {machine['device']}")
        work = built.task.workload(built.task.init())
        return measure(work, dtype=config.dtype, devices=built.devices), machine
