"""What a logged name means: the metrics that a run declares, and which way each is better."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from holdover.runs.folder import Row
from holdover.runs.migrate import migrated_directions


class Metric(NamedTuple):
    """A logged value that has a better and a worse direction.

    Args:
        name: Its name in the log. Declaring `val_NAME` declares `test_NAME` too.
        higher_is_better: True for a score, and false for a loss or an error.
    """

    name: str
    higher_is_better: bool

    def signed(self, value: float) -> float:
        """The value with the sign that makes higher better."""
        return value if self.higher_is_better else -value


def record(metrics: Iterable[Metric], best_by: Sequence[str]) -> dict[str, Any]:
    """The entries of run.json. The first metric's test score is reported, and chooses nothing."""
    tested = [_on_test_set(name) for name in best_by[:1] if name.startswith("val_")]
    return {"main_metrics": [*best_by, *tested], "metrics": dict(metrics)}


def directions(info: Mapping[str, Any]) -> dict[str, bool]:
    """Whether higher is better, for each name that the run with this run.json has declared."""
    declared = migrated_directions(info)
    tested = {_on_test_set(name): higher for name, higher in declared.items()}
    confirmed = {f"fresh_{name}": higher for name, higher in declared.items()}
    return tested | confirmed | declared


def is_time(name: str) -> bool:
    return name.endswith("_time")


def main_metric(preferred: Sequence[str], rows: Sequence[Row]) -> str | None:
    """The first of a run's `main_metrics` that its log holds."""
    return next((name for name in preferred if any(name in row for row in rows)), None)


def _on_test_set(name: str) -> str:
    return f"test_{name.removeprefix('val_')}" if name.startswith("val_") else name
