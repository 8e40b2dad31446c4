"""Timing a config's compiled step, with no run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from holdover.api.setup import prepared
from holdover.config import user_code
from holdover.config.compose import compose, parse
from holdover.errors import UserError, blame
from holdover.machine.bench.measure import measure
from holdover.machine.bench.roofline import Roofline
from holdover.machine.devices import siblings, warn_if_slower
from holdover.report.progress import say
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import Context


def bench(overrides: Sequence[str], config_dir: Path | None) -> tuple[Roofline, dict[str, Any]]:
    """The measurements, and a description of the machine."""
    entries = compose(overrides, config_dir)
    for key in (parse(text).key_or_group for text in overrides):
        if key in ("run_dir", "profile"):
            raise UserError(f"{key}: bench writes no files; use it with `holdover train`")
    if entries.get("distributed"):
        raise UserError("distributed: bench times one process; set it to false")
    user_code.allow_imports_for(entries, config_dir)
    with prepared(spec_of(entries), entries, Context()) as (setup, _, machine, _):
        config = setup.config
        say(f"Timing {setup.description}, batch {config.batch_size}, device {machine['device']}")
        warn_if_slower(setup.config.precision, siblings()[0])
        work = setup.task.workload(setup.task.init(config.seed))
        with blame("task: its step cannot be compiled as a whole, so give the Task a `workload`"):
            work.step.eval_shape(*work.arguments)
        return measure(work, dtype=setup.config.dtype, devices=setup.devices), machine
