"""What a logged name means."""

from collections.abc import Sequence

from holdover.runs.folder import Row


def merit(name: str, value: float) -> float:
    """The value with the sign that makes higher better."""
    return -value if name.endswith(("_loss", "_time")) else value


def main_metric(preferred: Sequence[str], rows: Sequence[Row]) -> str | None:
    """The first of a run's `main_metrics` that its log holds."""
    return next((name for name in preferred if any(name in row for row in rows)), None)
