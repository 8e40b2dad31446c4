"""How a run and a sweep show themselves in a notebook: their scores, curves and buffers."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from holdover.report import markup
from holdover.report.curves import curves_html
from holdover.report.status import statuses
from holdover.report.summary import scores, shown_path
from holdover.runs.folder import RunFolder

_CHOICES = ("experiment", "task", "env", "agent", "model", "noise", "data", "loss", "seed")
_NAMING_KEYS = ("given", "_target_", "id", "name")
_MOST_UNFOLDED, _FIRST_VALUES = 12, 3


def run_html(folder: RunFolder, epoch: int, buffers: Mapping[str, Any]) -> str:
    """`epoch` and `buffers` are those of the checkpoint that is open."""
    config, info, rows = folder.config(), folder.info(), folder.rows()
    main = info.get("main_metrics", [])
    about = [" ".join(_choices(config))]
    if "epochs" in config:  # An imported model has none.
        about.append(f"This is the checkpoint after epoch {epoch} of {config['epochs']}.")
    if (status := info.get("status", "finished")) != "finished":
        about.append(f"The run's status is {status}.")
    return markup.block(
        markup.heading(f"Run {shown_path(folder.path)}"),
        markup.lines(*about),
        markup.lines(*scores(main, [row for row in rows if row["epoch"] <= epoch], None)),
        curves_html(rows, main),
        _buffers_html(buffers),
    )


def sweep_html(path: Path, comparison: str, buffers: Mapping[str, Any]) -> str:
    """`comparison` is the HTML of its scores, and `buffers` are those of its first finished run."""
    (sweep,) = statuses(path)
    jobs = sweep.jobs or []
    states = Counter(job.state for job in jobs)
    rows = [
        (
            os.path.relpath(job.path, path),
            job.label,
            job.state,
            job.done,
            "" if job.score is None else f"{job.metric} {job.score:.4g}",
        )
        for job in jobs
    ]
    header = ("job", "choices", "state", "epochs", "latest score")
    return markup.block(
        markup.heading(f"Sweep {shown_path(path)}"),
        markup.lines(f"Jobs: {', '.join(f'{count} {state}' for state, count in states.items())}."),
        comparison,
        markup.folded("Each job", markup.table(header, rows, "<<<><")),
        _buffers_html(buffers, " of the first run"),
    )


def _buffers_html(buffers: Mapping[str, Any], owner: str = "") -> str:
    if not buffers:
        return ""
    rows = [
        (name, f"{array.dtype}{list(array.shape)}", _first_values(array))
        for name, array in buffers.items()
    ]
    return markup.folded(
        f"{len(rows)} buffer{'s' * (len(rows) > 1)}{owner}",
        markup.table(("name", "type", "values"), rows, "<<<"),
        is_open=len(rows) <= _MOST_UNFOLDED,
    )


def _choices(config: Mapping[str, Any]) -> Sequence[str]:
    names = {key: _name(config.get(key)) for key in _CHOICES} | config.get("own_options", {})
    return [f"{key}={name}" for key, name in names.items() if name is not None]


def _name(section: Any) -> Any:
    """A user's own part goes by its own name, and not by that of the option that it replaces."""
    if isinstance(section, Mapping):
        return next(filter(None, map(section.get, _NAMING_KEYS)), None)
    return section


def _first_values(array: np.ndarray) -> str:
    values = np.ravel(array)[:_FIRST_VALUES].tolist()
    texts = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in values]
    return ", ".join(texts + ["…"] * (array.size > _FIRST_VALUES))
