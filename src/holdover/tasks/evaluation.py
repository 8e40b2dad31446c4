"""What a run gives to `holdover eval`, in a form that lets the folds of a sweep be pooled."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from holdover.core.plan import MetricFunction, apply_metrics
from holdover.report.evaluation import save_pictures
from holdover.report.lettering import wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcomes:
    """What a model made of each sample of one set. All that `eval` shows follows from it.

    A task subclasses it. Folds are pooled by joining the fields that are lists or NumPy arrays,
    so those hold an entry for each sample. Any other field describes the whole set.

    Attributes:
        split: The set's name, such as `test`.
        names: What tells each sample from all others in the data, such as its path.
        folds: The fold that was held out of the training of the model that scored each sample.
        groups: Each sample's patient or slide, where the data has groups.
        metrics: The user's metrics, which score the `Predictions` in `results`.
    """

    split: str
    names: list[str]
    folds: list[int | None]
    groups: list[str] | None = None
    metrics: Mapping[str, MetricFunction] = field(default_factory=dict)

    def results(self) -> dict[str, Any]:
        """The figures as plain data, and under "" any `Predictions` for the user's metrics."""
        raise NotImplementedError

    def describe(self, results: Mapping[str, Any]) -> str:
        """The tables that are printed below the figures."""
        return ""

    def pictures(self, results: Mapping[str, Any]) -> Iterator[tuple[str, "Figure"]]:
        """Each picture, after a word for its kind, with which its file's name starts."""
        yield from ()

    def columns(self) -> dict[str, Sequence[object]]:
        """The table that `--predictions` writes, by column. A subclass adds to these."""
        columns: dict[str, Sequence[object]] = {"path": self.names, "fold": self.folds}
        return columns | ({"group": self.groups} if self.groups else {})

    def pooled_with(self, others: Sequence[Self]) -> Self:
        """These outcomes and those of other folds, as if they were one set."""
        joined: dict[str, Any] = {}
        for name in (entry.name for entry in fields(self)):
            parts = [getattr(outcomes, name) for outcomes in (self, *others)]
            if isinstance(parts[0], np.ndarray):
                joined[name] = np.concatenate(parts)
            elif isinstance(parts[0], list):
                joined[name] = list(chain(*parts))
        return replace(self, **joined)

    def mean_with(self, others: Sequence[Self]) -> Self | None:
        """The outcomes of the models' ensemble on the same samples, if the task can have one."""
        return None

    def only(self, rows: np.ndarray) -> Self:
        """The outcomes of the samples with these indices."""
        kept: dict[str, Any] = {}
        for name in (entry.name for entry in fields(self)):
            values = getattr(self, name)
            if isinstance(values, np.ndarray):
                kept[name] = values[rows]
            elif isinstance(values, list):
                kept[name] = [values[row] for row in rows]
        return replace(self, **kept)


class Evaluation(NamedTuple):
    """One scoring of a checkpoint, or of several pooled folds.

    Attributes:
        results: What `--json` prints.
        details: Draws any pictures, and returns the text that is printed below the figures.
        outcomes: What the results were computed from, if the task scores sample by sample.
    """

    results: dict[str, Any]
    details: Callable[[], str] = str
    outcomes: Outcomes | None = None

    @classmethod
    def of(cls, outcomes: Outcomes, folder: Path, ending: str, caption: str) -> Self:
        """Its pictures go to `folder` as KIND-ENDING.png, each under the `caption`."""
        results = {"split": outcomes.split, **apply_metrics(outcomes.metrics, outcomes.results())}

        def captioned() -> Iterator[tuple[str, "Figure"]]:
            for kind, figure in outcomes.pictures(results):
                lines = wrapped(caption, figure.get_figwidth() - 0.2, 8)
                figure.supxlabel(lines, size=8, color="dimgrey", parse_math=False)
                yield kind, figure

        def details() -> str:
            parts = outcomes.describe(results), save_pictures(captioned(), folder, ending)
            return "\n\n".join(filter(None, parts))

        return cls(results, details, outcomes)
