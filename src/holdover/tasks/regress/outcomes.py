"""What a regressor made of each image, and the scores, table and pictures that follow from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from holdover.errors import printable
from holdover.report.evaluation import shown
from holdover.report.lettering import wrapped
from holdover.report.tables import table
from holdover.tasks import Predictions
from holdover.tasks.bootstrap import (
    FEWEST_UNBOUNDED,
    Resamples,
    Scores,
    Weights,
    estimates,
    intervals,
    mean_of_defined,
    note_on_intervals,
    ratio,
)
from holdover.tasks.vision.outcomes import ON_A_SHEET, ImageOutcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OVERALL = ("mae", "rmse", "r2")
BY_TARGET = (*OVERALL, "bias", "pearson")
# Rare large errors decide the scores that square them, which therefore need more images or groups.
_FEWEST = dict.fromkeys(BY_TARGET, 100) | dict.fromkeys(("mae", "bias"), FEWEST_UNBOUNDED)
_MOST_PANELS, _PANEL_COLUMNS = 12, 3


@dataclass(frozen=True, eq=False)
class RegressionScores:
    """A `Scorer` of each of BY_TARGET as `target_NAME`, and of the OVERALL means over the targets.

    Attributes:
        targets, predicted: Each is [images, targets].
    """

    targets: np.ndarray
    predicted: np.ndarray

    def __call__(self, weights: Weights) -> Scores:
        by_target = _by_target(self._terms @ weights)
        overall = {name: mean_of_defined(by_target[name]) for name in OVERALL}
        return overall | {f"target_{name}": values for name, values in by_target.items()}

    def extremes(self, resamples: Resamples) -> Scores:
        """The unit that is added is a copy of the one that lowers, or raises, a score the most."""
        sums = self._terms @ resamples.weights
        of_units = np.stack([term @ resamples.units.T for term in self._terms])
        with_a_copy = _by_target(of_units.sum(-1, keepdims=True) + of_units)
        by_target = {}
        for name, values in with_a_copy.items():
            chosen = np.stack([values.argmin(-1), values.argmax(-1)], -1)
            copies = np.moveaxis(np.take_along_axis(of_units, chosen[None], -1), -1, 0)
            ends = [_by_target(sums + copy[..., None] * resamples.extra)[name] for copy in copies]
            by_target[name] = np.where(values.shape[-1] >= _FEWEST[name], ends, np.nan)
        overall = {name: mean_of_defined(by_target[name].swapaxes(0, 1)) for name in OVERALL}
        return overall | {f"target_{name}": values for name, values in by_target.items()}

    @cached_property
    def _terms(self) -> np.ndarray:
        """What the scores need the sums of, as [terms, targets, images]."""
        errors = self.predicted.astype(float) - self.targets
        # Both are centred first, so that a large offset does not cancel the variance's digits.
        x, y = (v - v.mean(0, dtype=float) for v in (self.targets, self.predicted.astype(float)))
        terms = np.ones_like(x), errors, abs(errors), errors**2, x, y, x**2, y**2, x * y
        return np.stack(terms).swapaxes(1, 2)


def _by_target(sums: np.ndarray) -> Scores:
    error, absolute, squared, x, y, xx, yy, xy = sums[1:] / sums[0]
    variance_x, variance_y = _variance(x, xx), _variance(y, yy)
    return {
        "mae": absolute,
        "rmse": np.sqrt(squared),
        "r2": 1 - ratio(squared, variance_x),
        "bias": error,
        "pearson": ratio(xy - x * y, np.sqrt(variance_x * variance_y)),
    }


def _variance(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    spread = mean_square - mean**2
    # A variance this far below the mean square is only a rounding error.
    return np.where(spread > 1e-12 * mean_square, spread, 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class RegressorOutcomes(ImageOutcomes):
    targets: tuple[str, ...]
    labels: np.ndarray
    predicted: np.ndarray

    def results(self) -> dict[str, Any]:
        scores, count = RegressionScores(self.labels, self.predicted), len(self.names)
        found, ranges = estimates(scores, count), intervals(scores, self)

        def of_target(k: int) -> dict[str, Any]:
            own = {name: ranges[f"target_{name}"][k] for name in BY_TARGET}
            return {name: found[f"target_{name}"][k] for name in BY_TARGET} | {"intervals": own}

        return {
            **super().results(),
            **{name: found[name] for name in OVERALL},
            "": Predictions(self.predicted, self.labels),
            "intervals": {name: ranges[name] for name in OVERALL if ranges.get(name)},
            "note": note_on_intervals(self, ranges, OVERALL),
            "targets": {name: of_target(k) for k, name in enumerate(self.targets)},
        }

    def describe(self, results: Mapping[str, Any]) -> str:
        rows = [
            (name, *(shown(own[key]) for key in BY_TARGET))
            for name, own in results["targets"].items()
        ]
        return table([("target", *BY_TARGET), *rows], "<" + ">" * len(BY_TARGET))

    def pictures(self, results: Mapping[str, Any]) -> Iterator[tuple[str, "Figure"]]:
        yield "scatter", self._scatter(results)
        yield "mistakes", self._sheet_of_errors()

    def columns(self) -> dict[str, Sequence[object]]:
        columns = super().columns()
        for k, name in enumerate(self.targets):
            columns[f"label_{name}"] = self.labels[:, k].tolist()
            columns[f"predicted_{name}"] = self.predicted[:, k].tolist()
        return columns

    def mean_with(self, others: Sequence[Self]) -> Self:
        return replace(self, predicted=np.mean([own.predicted for own in (self, *others)], axis=0))

    def _scatter(self, results: Mapping[str, Any]) -> "Figure":
        from matplotlib.figure import Figure

        names = self.targets[:_MOST_PANELS]
        columns, rows = min(len(names), _PANEL_COLUMNS), -(-len(names) // _PANEL_COLUMNS)
        figure = Figure(figsize=(4.2 * columns, 4.4 * rows), layout="constrained")
        for k, name in enumerate(names):
            axes = figure.add_subplot(rows, columns, k + 1, xlabel="true", ylabel="predicted")
            pair, own = (self.labels[:, k], self.predicted[:, k]), results["targets"][name]
            ends = np.min(pair), np.max(pair)
            axes.plot(ends, ends, color="grey", linestyle=":", linewidth=1)
            axes.plot(*pair, ".", alpha=0.6 if len(self.names) < 2000 else 0.15)
            scores = f"MAE {own['mae']:.4g}, R² {shown(own['r2'])}"
            title = f"{wrapped(printable(name), 3, 11)}\n{scores}"
            axes.set_title(title, parse_math=False, size=11)
            axes.ticklabel_format(scilimits=(-3, 4))  # Longer numbers would run into each other.
            axes.set_aspect(1)
            axes.grid(alpha=0.3)
        if len(names) < len(self.targets):
            figure.suptitle(f"the first {len(names)} of {len(self.targets)} targets")
        return figure

    def _sheet_of_errors(self) -> "Figure":
        """Each image is ranked by its worst target, in that target's standard deviations."""
        errors, spread = abs(self.predicted - self.labels), self.labels.std(0)
        errors = errors / np.where(spread > 0, spread, 1)
        captions: dict[int, Sequence[str]] = {}
        for i in np.argsort(-errors.max(1), kind="stable")[:ON_A_SHEET].tolist():
            k = errors[i].argmax()
            true, predicted = self.labels[i, k], self.predicted[i, k]
            captions[i] = (f"{self.targets[k][:16]}: {true:.5g}", f"predicted: {predicted:.5g}")
        return self.sheet(f"largest errors ({len(captions)} of {len(errors):,} images)", captions)
