"""What a logged name means."""

from collections.abc import Sequence

from holdover.runs.folder import Row


def is_time(name: str) -> bool:
    return name.endswith("_time")


def lower_is_better(name: str) -> bool:
    # Other tools write LossQ or train/loss.
    return is_time(name) or "loss" in name.lower()


def merit(name: str, value: float) -> float:
    """The value with the sign that makes higher better."""
    return -value if lower_is_better(name) else value


def main_metric(preferred: Sequence[str], rows: Sequence[Row]) -> str | None:
    """The first of a run's `main_metrics` that its log holds."""
    return next((name for name in preferred if any(name in row for row in rows)), None)
