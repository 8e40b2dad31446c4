"""The evaluation of the image tasks that score one image at a time."""

import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data import ImageData, Split
from holdover.errors import UserError, printable
from holdover.report.evaluation import predictions_file
from holdover.tasks.evaluation import Evaluation, Outcomes
from holdover.tasks.vision.config import with_eval_split
from holdover.tasks.vision.forward import outputs_of
from holdover.tasks.vision.run import ImageRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ON_A_SHEET = 24  # images
_SHEET_COLUMNS, _CAPTION_WIDTH = 6, 28
_HASHED_AT_ONCE = 32
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageOutcomes(Outcomes):
    """Outcomes whose samples are images.

    Attributes:
        places: Where each image's pixels are: a Split, and an index into it.
        peak: The stored value of white.
        root: The folder that `names` are relative to, if they name files.
        trained_on: With `eval.split=all`, how many of the images the model was trained on.
    """

    places: list[tuple[Split, int]]
    peak: int
    root: Path | None = None
    trained_on: int | None = None

    def results(self) -> dict[str, Any]:
        seen = {} if self.trained_on is None else {"trained_on": self.trained_on}
        return {"images": len(self.names), **seen}

    def columns(self) -> dict[str, Sequence[object]]:
        paths = [str(self.root / name) for name in self.names] if self.root else self.names
        return super().columns() | {"path": paths}

    def sheet(self, title: str, captions: dict[int, Sequence[str]]) -> "Figure":
        """The images with these indices as the model saw them, each above its lines of text."""
        from matplotlib.figure import Figure

        columns = int(np.clip(len(captions), 3, _SHEET_COLUMNS))
        rows = -(-len(captions) // columns)
        figure = Figure(figsize=(1.9 * columns, 2.3 * rows + 0.5), layout="constrained")
        figure.suptitle(title)
        for number, (index, lines) in enumerate(captions.items(), start=1):
            split, row = self.places[index]
            axes = figure.add_subplot(rows, columns, number, xticks=[], yticks=[])
            axes.imshow(split.take([row])[0] / self.peak, cmap="gray", vmin=0, vmax=1)
            shown = [_tail(self.names[index]), *map(_head, lines)]
            axes.set_xlabel("\n".join(map(printable, shown)), size=8, parse_math=False)
        return figure


class OutcomesRun(ImageRun):
    """A run that gives its Outcomes, and so has `eval.split=all`, `--predictions` and pooling."""

    def _outcomes(
        self, config: Any, variables: Variables, data: ImageData, splits: list[Split], **common: Any
    ) -> ImageOutcomes:
        """Scores these splits of the data, in order. `common` has the fields of ImageOutcomes."""
        raise NotImplementedError

    def _outputs(self, config: Any, variables: Variables, splits: list[Split]) -> np.ndarray:
        """The model's output for every image of these splits, in order."""
        peak, size = self._preprocessing.peak, config.batch_size
        return np.concatenate([outputs_of(self.model, variables, s, peak, size) for s in splits])

    def _for_eval(self, entries: dict[str, Any]) -> Any:
        return validate(with_eval_split(self._spec.config), entries)

    def _evaluate(self, config: Any, variables: Variables, trust: bool) -> dict[str, Any]:
        return self._scored(config, variables).results

    def _evaluation(
        self, overrides: Sequence[str], trust: bool, *, predictions: str | None = None
    ) -> Evaluation:
        with predictions_file(predictions) as file, self._evaluating(overrides) as (config, arrays):
            evaluation = self._scored(config, arrays)
            if file and evaluation.outcomes:
                file.add(evaluation.outcomes.columns())
        return evaluation

    def _scored(self, config: Any, variables: Variables) -> Evaluation:
        path = getattr(config.data, "path", None)
        if is_all := config.eval.split == "all":
            data = config.data.prepare(self._context, self._preprocessing, whole=True)
            name, splits = "all", list(data.splits.values())
        else:
            data, name, split = self._own_split(config, "add eval.split=all to score every image")
            splits = [split]
        names = [name for split in splits for name in split.names]
        outcomes = self._outcomes(
            config,
            variables,
            data,
            splits,
            split=name,
            names=names,
            folds=[config.data.fold] * len(names),
            groups=[group for split in splits for group in split.groups or ()] or None,
            metrics=self._metrics_at_hand(config),
            places=[(split, index) for split in splits for index in range(len(split))],
            peak=self._preprocessing.peak,
            root=Path(path) if path and Path(path, names[0]).is_file() else None,
        )
        if is_all:
            outcomes = replace(outcomes, trained_on=self._trained_on(config, splits))
            # Each outside set gets pictures of its own.
            source = re.sub(r"\W+", "_", Path(path or config.data.name).name)[:40]
            name = f"all-{source}-{data.fingerprint[:6]}"
        caption = printable(f"{self.path.name}, {self._checkpoint_name}, {name}")
        return Evaluation.of(outcomes, self.path, f"{name}-{self._checkpoint_name}", caption)

    def _trained_on(self, config: Any, scored: list[Split]) -> int | None:
        """Counts by their pixels, so that copies under other names and in other folders count."""
        for section in config.data, self._with_overrides(()).data:
            with suppress(UserError), _quiet():
                own = section.prepare(self._context, self._preprocessing)
                if own.fingerprint == self._folder.info()["fingerprint"]:
                    break
        else:
            _log.warning("the run's own data is not at hand, so these may be its training images")
            return None
        known = set(_digests(own.train))
        count = sum(digest in known for split in scored for digest in _digests(split))
        if count:
            _log.warning(
                "%s of these %s images were trained on, so this is no score on unseen data",
                f"{count:,}",
                f"{sum(map(len, scored)):,}",
            )
        return count


def _head(text: str) -> str:
    return text if len(text) <= _CAPTION_WIDTH else f"{text[: _CAPTION_WIDTH - 1]}…"


def _tail(text: str) -> str:
    return _head(text[::-1])[::-1]


def _digests(split: Split) -> Iterator[bytes]:
    for start in range(0, len(split), _HASHED_AT_ONCE):
        for image in split.take(slice(start, start + _HASHED_AT_ONCE)):
            yield hashlib.sha256(image).digest()


@contextmanager
def _quiet() -> Iterator[None]:
    """Warnings about a split that is not being scored would only confuse."""
    log = logging.getLogger("holdover.data")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
