"""A trained diffusion model."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.errors import UserError, suggest
from holdover.models.denoising import Denoising
from holdover.report.progress import progress_bar
from holdover.tasks.diffuse.config import DiffuseConfig, DiffuseEvalConfig
from holdover.tasks.diffuse.grids import columns_for, grid
from holdover.tasks.diffuse.judging import judge, open_judge
from holdover.tasks.diffuse.losses import validation_scores
from holdover.tasks.diffuse.sampling import draw, labels_in_turn
from holdover.tasks.diffuse.task import make_model, sampling_of, stand_in
from holdover.tasks.vision.run import ImageRun

_JUDGED = 1000
_GRID_PIXELS = 2**28
_MOST_SAMPLES = 10**6
_MOST_VALUES = 2**31  # of all the samples that are held as floats, which is 8 GiB
_HOW = ("sampler", "steps", "spacing", "eta", "guidance")
_log = logging.getLogger(__name__)


class DiffusionRun(ImageRun):
    @cached_property
    def model(self) -> Denoising:
        """`model.apply(variables, noisy, t, labels)`, for pixels from -1 to 1."""
        config = validate(DiffuseConfig, self._saved)
        return make_model(config, self._objects, len(self.classes), stand_in(config.noise))

    def sample(
        self, count: int, *, seed: int = 0, label: str | int | None = None, **how: Any
    ) -> np.ndarray:
        """New images, with pixels from 0 to 1: [count, height, width, channels].

        Args:
            count: How many, up to a million and up to 8 GiB.
            seed: Of the noise. An image is the same whatever the count.
            label: A class's name, or else its index. Without it the classes take turns.
            how: Changes to the run's `sample` settings: `sampler`, `steps`, `spacing`, `eta` and
                `guidance`.
        """
        self._check_count(count, "count")
        return np.concatenate(list(self._batches(count, seed, label, how)))

    def sample_grid(
        self, count: int, *, seed: int = 0, label: str | int | None = None, **how: Any
    ) -> np.ndarray:
        """The same images as one picture in uint8, without holding them all as floats.

        Args:
            count: How many.
            seed: As for `sample`.
            label: As for `sample`.
            how: As for `sample`.
        """
        self._check_count(count, "count", _GRID_PIXELS)
        batches = self._batches(count, seed, label, how)
        in_turn = self.model.num_classes if label is None else 0
        return grid(batches, count, columns_for(count, in_turn))

    def _check_count(self, count: Any, key: str, pixels_of_a_picture: int | None = None) -> None:
        height, width, channels = self._preprocessing.shape
        most, holder = _MOST_VALUES // (height * width * channels), "one call gives"
        if pixels_of_a_picture:
            most, holder = pixels_of_a_picture // (height + 2) // (width + 2), "one picture holds"
        if not (isinstance(count, int | np.integer) and count > 0):
            raise UserError(f"{key}: must be a whole number from 1, not {count!r}")
        if count > (most := min(most, _MOST_SAMPLES)):
            raise UserError(f"{key}: {holder} up to {most:,}; draw more with other seeds")

    def _batches(
        self, count: int, seed: int, label: str | int | None, how: dict[str, Any]
    ) -> Iterator[np.ndarray]:
        for key in how.keys() - _HOW:
            raise UserError(f"{key} is no setting of a sampler; {suggest(key, (*_HOW, 'label'))}")
        changes = {key: _plain(value) for key, value in how.items() if value is not None}
        entries = {"seed": _plain(seed), "sample": self._saved["sample"] | changes}
        config = self._settled(DiffuseConfig, self._saved | entries, keeps_eta="eta" in changes)
        labels = labels_in_turn(count, self.model.num_classes)
        if label is not None:
            labels[:] = self._index_of(label)
        return self._draw(config, self.variables, labels)

    def _draw(
        self, config: DiffuseConfig, variables: Variables, labels: np.ndarray
    ) -> Iterator[np.ndarray]:
        how, shape = sampling_of(config.sample, config.noise), self._preprocessing.shape
        with progress_bar("sampling", len(labels)) as move_bar:
            for batch in draw(self.model, variables, shape, how, labels, config.seed):
                move_bar(len(batch))
                yield batch

    def _index_of(self, label: str | int) -> int:
        if not self.model.num_classes:
            raise UserError(
                "label: this run is unconditional; train with diffusion.conditional=true"
            )
        if str(label) in self.classes:
            return self.classes.index(str(label))
        numbered = any(name.isdecimal() for name in self.classes)  # then an index is ambiguous
        if not numbered and str(label).isdecimal() and int(label) < len(self.classes):
            return int(label)
        raise UserError(f"label: no class is {label}; {suggest(label, self.classes)}")

    def _settled(self, schema: Any, entries: dict[str, Any], *, keeps_eta: bool) -> Any:
        """The run's own eta belongs to its own sampler, so it does not follow to another."""
        sample, saved = entries["sample"], self._saved["sample"]
        if sample["sampler"] != saved["sampler"] and not keeps_eta:
            entries = entries | {"sample": sample | {"eta": 0.0}}
        return validate(schema, entries)

    def _for_eval(self, entries: dict[str, Any]) -> DiffuseEvalConfig:
        is_new = entries["sample"]["eta"] != self._saved["sample"]["eta"]
        config = self._settled(DiffuseEvalConfig, entries, keeps_eta=is_new)
        drawing = any(entries[key] != self._saved[key] for key in ("sample", "seed"))
        if not config.judge and (drawing or config.eval.samples):
            raise UserError(
                "judge is missing; only with judge=CLASSIFIER_RUN does eval draw samples"
            )
        return config

    def _evaluate(
        self, config: DiffuseEvalConfig, variables: Variables, trust: bool
    ) -> dict[str, Any]:
        classifier = open_judge(config.judge, trust=trust) if config.judge else None
        data, name, split = self._own_split(config, labelled=config.diffusion.conditional)
        peak, wanted = data.preprocessing.peak, bool(config.metrics)
        scores = validation_scores(self.model, variables, split, peak, predictions=wanted)
        results = {"split": name, "images": len(split), **self._with_metrics(config, scores)}
        if classifier is None:
            return results
        count = config.eval.samples or min(_JUDGED, len(split))
        self._check_count(count, "eval.samples")
        if count > len(split):
            _log.warning(
                f"eval.samples: the real_ figures are of {len(split)} images, not {count}, and do "
                "not compare with the samples' own: all of them change with the count"
            )
        labels = labels_in_turn(count, self.model.num_classes)
        samples = np.concatenate(list(self._draw(config, variables, labels)))
        asked = labels if self.model.num_classes else None
        return results | judge(classifier, samples, asked, data, split)


def _plain(value: Any) -> Any:
    """A NumPy or JAX scalar as Python's own, which the schema wants."""
    return value.item() if getattr(value, "shape", None) == () else value
