"""The runs of the image tasks that score one image at a time, and their evaluation."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data import ImageData, Split
from holdover.data.preprocessing import Frame
from holdover.data.seen import OTHER_GROUPS, exposure
from holdover.data.source import TEST
from holdover.errors import printable
from holdover.report.evaluation import PredictionsFile, as_text, predictions_file
from holdover.tasks.evaluation import Evaluation, Outcomes
from holdover.tasks.vision.config import with_eval_split
from holdover.tasks.vision.forward import outputs_of
from holdover.tasks.vision.history import known_history, vouched
from holdover.tasks.vision.run import ImageRun
from holdover.trees import flatten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ON_A_SHEET = 24  # images
_SHEET_COLUMNS, _CAPTION_WIDTH = 6, 28
_SEEN_IN = ("training", "validation", "")  # by exposure


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageOutcomes(Outcomes):
    """Outcomes whose samples are images.

    Attributes:
        places: Where each image's pixels are: a Split, and an index into it.
        frames: Where each photo lies in those pixels.
        peak: The stored value of white.
        root: The folder that `names` are relative to, if they name files.
        exposure: Whether each image trained or chose the model, where any may have.
        units: A number for each image, which its copies and its group share.
    """

    places: list[tuple[Split, int]]
    frames: list[Frame] = field(default_factory=list)
    peak: int
    root: Path | None = None
    exposure: np.ndarray | None = None
    units: list[int] | None = None

    def results(self) -> dict[str, Any]:
        return {"images": len(self.names)}

    def columns(self) -> dict[str, Sequence[object]]:
        paths = [str(self.root / name) for name in self.names] if self.root else self.names
        seen = {} if self.exposure is None else {"seen_in": [_SEEN_IN[i] for i in self.exposure]}
        return super().columns() | {"path": paths} | seen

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

    def evaluation(
        self, overrides: Sequence[str], trust: bool, *, predictions: str | None = None
    ) -> Evaluation:
        inputs = flatten(self._amended(overrides)).values()
        with (
            predictions_file(predictions, inputs) as file,
            self._evaluating(overrides) as (config, variables),
        ):
            return self._scored(config, variables, file)

    def _scored(
        self, config: Any, variables: Variables, file: PredictionsFile | None = None
    ) -> Evaluation:
        path = getattr(config.data, "path", None)
        levels: np.ndarray | None
        if config.eval.split == "all":
            data = config.data.prepare(self._context, self._preprocessing, whole=True)
            name, split = "all", data.train
            at_hand = self._with_overrides(()).data
            seen = known_history(self._folder, self._context, config.data, at_hand)
            levels = exposure(data.samples, vouched(seen, config.data), published=data.published)
            # Each outside set gets pictures of its own.
            source = re.sub(r"\W+", "_", Path(path or config.data.name).name)[:40]
            ending = f"all-{source}-{data.fingerprint[:6]}"
        else:
            data, name, split = self._own_split(config, "add eval.split=all to score every image")
            ending, levels = name, self._leaks(config.data, data, name)
        outcomes = self._outcomes(
            config,
            variables,
            data,
            [split],
            split=name,
            names=list(split.names),
            folds=[config.data.fold] * len(split),
            groups=list(split.groups or ()) or None,
            metrics=self._metrics_at_hand(config),
            places=[(split, index) for index in range(len(split))],
            frames=data.frames(split),
            peak=self._preprocessing.peak,
            root=Path(path) if path and Path(path, split.names[0]).is_file() else None,
            exposure=levels,
            units=data.units_of(split).tolist(),
        )
        if file:
            file.add(outcomes.columns())
        caption = printable(f"{self.path.name}, {self._checkpoint_name}, {ending}")
        evaluate = partial(
            Evaluation.of,
            folder=self.path,
            ending=f"{ending}-{self._checkpoint_name}",
            caption=caption,
        )
        return evaluate(outcomes) if levels is None else _unseen_first(outcomes, levels, evaluate)


def _unseen_first(
    outcomes: ImageOutcomes, levels: np.ndarray, evaluate: Callable[[Outcomes], Evaluation]
) -> Evaluation:
    """Scores the images that the model has not seen. The figures of all go under their own name."""
    trained_on, chosen_on, unseen = np.bincount(levels, minlength=TEST + 1).tolist()
    counts: dict[str, Any] = {"split": outcomes.split, "images": unseen}
    counts |= {"trained_on": trained_on, "chosen_on": chosen_on}
    held_out = Evaluation({}, lambda: "")
    if unseen:
        held_out = evaluate(outcomes.only(np.flatnonzero(levels == TEST)))
    if unseen == len(levels):
        return held_out._replace(results=counts | held_out.results)
    whole = evaluate(outcomes)
    figures = {
        name: value for name, value in whole.results.items() if isinstance(value, int | float)
    }
    note = (
        f"{trained_on + chosen_on:,} of the {len(levels):,} images trained or chose the model, or "
        "share a picture or a group with one that did. The figures above leave them out."
    )
    if outcomes.groups and outcomes.split == "all":
        note += f" {OTHER_GROUPS.capitalize()}."

    def details() -> str:
        shown = as_text(figures, "" if unseen else whole.details())
        flattered = f"Including the seen images, which is no test:\n{shown}"
        return "\n\n".join(filter(None, [held_out.details(), flattered]))

    results = counts | held_out.results | {"note": note, "including_seen": figures}
    return Evaluation(results, details, held_out.outcomes)


def _head(text: str) -> str:
    return text if len(text) <= _CAPTION_WIDTH else f"{text[: _CAPTION_WIDTH - 1]}…"


def _tail(text: str) -> str:
    return _head(text[::-1])[::-1]
