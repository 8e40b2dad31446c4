"""Timing a config's compiled step, with no run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from holdover.api.training import building
from holdover.config import user_code
from holdover.config.compose import compose, parse
from holdover.config.schema import validate
from holdover.errors import UserError
from holdover.machine.bench.measure import measure
from holdover.machine.bench.roofline import Roofline
from holdover.report.progress import say
from holdover.tasks.lookup import spec_of


def bench(overrides: Sequence[str], config_dir: Path | None) -> tuple[Roofline, dict[str, Any]]:
    """The measurements, and a description of the machine."""
    entries = compose(overrides, config_dir)
    for key in (parse(text).key_or_group for text in overrides):
        if key in ("run_dir", "profile"):
            raise UserError(f"{key}: bench writes no files; use it with `holdover train`")
    kind = spec_of(entries)
    config = validate(kind.schema, entries)
    user_code.allow_imports_for(entries, config_dir)
    with building(kind, config, {}, jobs=1, restoring=False) as (built, machine):
        say(f"Timing {built.description}, batch {config.batch_size}, device {machine['device']}")
        work = built.task.workload(built.task.init())
        return measure(work, dtype=config.dtype, devices=built.devices), machine
