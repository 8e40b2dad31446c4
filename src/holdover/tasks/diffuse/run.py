"""A trained diffusion model."""

import logging
import os
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data.source import TEST
from holdover.errors import UserError, suggest
from holdover.models.unet import Denoising
from holdover.report.pictures import save_picture
from holdover.report.progress import progress_bar
from holdover.tasks.diffuse.config import DiffuseConfig, DiffuseEvalConfig
from holdover.tasks.diffuse.judging import judge, open_judge
from holdover.tasks.diffuse.losses import validation_scores
from holdover.tasks.diffuse.pictures import columns_for, grid, sample_paths
from holdover.tasks.diffuse.sampling import Originals, draw, labels_in_turn
from holdover.tasks.diffuse.task import make_model, sampling_of, stand_in
from holdover.tasks.vision.run import ImageRun

_JUDGED = 1000
_GRID_PIXELS = 2**28
_MOST_SAMPLES = 10**6
_MOST_VALUES = 2**31  # Samples that are held in memory as floats may take 8 GiB together.
_HOW = ("sampler", "steps", "spacing", "eta", "guidance")
_OTHER_ARGUMENTS = ("label", "init_image", "mask", "strength")
_log = logging.getLogger(__name__)


class _Request(NamedTuple):
    """What to draw: one image for each label, by the config's `seed` and `sample` section."""

    config: DiffuseConfig
    labels: np.ndarray
    originals: Originals | None = None


class DiffusionRun(ImageRun):
    @cached_property
    def model(self) -> Denoising:
        """`model.apply(variables, noisy, t, labels)`, for pixels from -1 to 1."""
        config = validate(DiffuseConfig, self._saved)
        return make_model(config, self._objects, len(self.classes), stand_in(config.noise))

    def sample(
        self,
        count: int,
        *,
        seed: int = 0,
        label: str | int | None = None,
        init_image: Any = None,
        mask: Any = None,
        strength: float | None = None,
        **how: Any,
    ) -> np.ndarray:
        """New images, with pixels from 0 to 1: [count, height, width, channels].

        Args:
            count: How many, up to a million and up to 8 GiB.
            seed: Of the noise. An image is the same whatever the count.
            label: A class's name, or else its index. Without it the classes take turns, and an
                `init_image` is changed without regard to any class.
            init_image: Images to change, which take turns: paths, PIL images or arrays, one or
                many, of any size. Floats run from 0 to 1.
            mask: One image, or one for each of `init_image`, that is white where it is to be drawn
                anew. The rest stays as it is.
            strength: How much noise is added to `init_image`, up to 1, which leaves nothing of it.
                The default is 1 with a mask, and 0.5 without.
            how: Changes to the run's `sample` settings: `sampler`, `steps`, `spacing`, `eta` and
                `guidance`.
        """
        self._check_count(count, "count")
        editing = {"init_image": init_image, "mask": mask, "strength": strength}
        return np.concatenate(
            list(self._batches(self._request(count, seed, label, **editing, **how)))
        )

    def sample_grid(
        self, count: int, *, seed: int = 0, label: str | int | None = None, **how: Any
    ) -> np.ndarray:
        """The same images as one picture in uint8, without holding them all as floats.

        Args:
            count: How many.
            seed: As for `sample`.
            label: As for `sample`.
            how: The other arguments of `sample`.
        """
        self._check_count(count, "count", _GRID_PIXELS)
        request = self._request(count, seed, label, **how)
        if request.originals:  # Each column then shows one original's samples.
            in_turn = len(request.originals.pixels)
        else:
            in_turn = self.model.num_classes if label is None else 0
        return grid(self._batches(request), count, columns_for(count, in_turn))

    def save_samples(
        self,
        count: int,
        folder: str | os.PathLike[str],
        *,
        seed: int = 0,
        label: str | int | None = None,
        **how: Any,
    ) -> list[Path]:
        """Writes the same images one to a file, as NUMBER.png or NUMBER_CLASS.png, and lists them.

        An image that was made from a file has that file's name in place of the class.

        Args:
            count: How many, up to a million.
            folder: Where they go. It must hold no other images, so that sets never mix.
            seed: As for `sample`.
            label: As for `sample`.
            how: The other arguments of `sample`.
        """
        self._check_count(count, "count", is_held=False)
        request = self._request(count, seed, label, **how)
        names = [*self.classes[: self.model.num_classes], None]
        endings = [names[k] for k in request.labels]
        if request.originals and request.originals.names:
            endings = list(islice(cycle(request.originals.names), count))
        inputs = request.originals.files if request.originals else []
        paths = sample_paths(Path(folder).expanduser(), endings, inputs)
        for path, image in zip(paths, chain.from_iterable(self._batches(request)), strict=True):
            save_picture(np.round(255 * image).astype(np.uint8), path)
        return paths

    def _check_count(
        self, count: Any, key: str, pixels_of_a_picture: int | None = None, *, is_held: bool = True
    ) -> None:
        height, width, channels = self._preprocessing.shape
        most, holder = _MOST_VALUES // (height * width * channels), "one call gives"
        if pixels_of_a_picture:
            most, holder = pixels_of_a_picture // (height + 2) // (width + 2), "one picture holds"
        if not (isinstance(count, int | np.integer) and count > 0):
            raise UserError(f"{key}: must be a whole number from 1, not {count!r}")
        if count > (most := min(most, _MOST_SAMPLES) if is_held else _MOST_SAMPLES):
            raise UserError(f"{key}: {holder} up to {most:,}; draw more with other seeds")

    def _request(
        self,
        count: int,
        seed: int,
        label: str | int | None,
        init_image: Any = None,
        mask: Any = None,
        strength: float | None = None,
        **how: Any,
    ) -> _Request:
        for key in how.keys() - _HOW:
            raise UserError(
                f"{key} is no setting of a sampler; {suggest(key, (*_HOW, *_OTHER_ARGUMENTS))}"
            )
        changes = {key: _plain(value) for key, value in how.items() if value is not None}
        entries = {"seed": _plain(seed), "sample": self._saved["sample"] | changes}
        config = self._settled(DiffuseConfig, self._saved | entries, keeps_eta="eta" in changes)
        originals = Originals.read(init_image, mask, _plain(strength), self._preprocessing)
        if originals and count < len(originals.pixels):
            _log.warning("count: only the first %s of the images to change are used", count)
        labels = labels_in_turn(count, self.model.num_classes)
        if label is not None:
            labels[:] = self._index_of(label)
        elif originals and self.model.num_classes:
            is_always_told = config.diffusion.label_dropout == 0
            if is_always_told or changes.get("guidance", 1) != 1:
                cause = "diffusion.label_dropout=0" if is_always_told else "guidance"
                raise UserError(f"label: give the class to draw, which {cause} needs")
            labels[:] = self.model.num_classes
        return _Request(config, labels, originals)

    def _batches(
        self, request: _Request, variables: Variables | None = None
    ) -> Iterator[np.ndarray]:
        (config, labels, originals), variables = request, variables or self.variables
        how, shape = sampling_of(config.sample, config.noise), self._preprocessing.shape
        with progress_bar("sampling", len(labels)) as move_bar:
            for batch in draw(self.model, variables, shape, how, labels, config.seed, originals):
                move_bar(len(batch))
                yield batch

    def _index_of(self, label: str | int) -> int:
        if not self.model.num_classes:
            raise UserError(
                "label: this run is unconditional; train with diffusion.conditional=true"
            )
        if str(label) in self.classes:
            return self.classes.index(str(label))
        # Where a class has a number for its name, an index could be taken for a name.
        numbered = any(name.isdecimal() for name in self.classes)
        if not numbered and str(label).isdecimal() and int(label) < len(self.classes):
            return int(label)
        raise UserError(f"label: no class is {label}; {suggest(label, self.classes)}")

    def _settled(self, schema: Any, entries: dict[str, Any], *, keeps_eta: bool) -> Any:
        """Validates the entries. Another sampler than the run's gets eta 0, unless `keeps_eta`."""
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
        levels = self._leaks(config.data, data, name)
        if levels is not None:
            split = split.only(np.flatnonzero(levels == TEST))
        if not split:
            raise UserError(f"eval.split: the model has seen a copy of every {name} image")
        peak, wanted = data.preprocessing.peak, bool(config.metrics)
        scores = validation_scores(self.model, variables, split, peak, predictions=wanted)
        results = {"split": name, "images": len(split), **self._with_metrics(config, scores)}
        if classifier is None:
            return results
        count = config.eval.samples or min(_JUDGED, len(split))
        self._check_count(count, "eval.samples")
        labels = labels_in_turn(count, self.model.num_classes)
        samples = np.concatenate(list(self._batches(_Request(config, labels), variables)))
        asked = labels if self.model.num_classes else None
        return results | judge(classifier, samples, asked, data, split)


def _plain(value: Any) -> Any:
    """A NumPy or JAX scalar as Python's own, which the schema wants."""
    return value.item() if getattr(value, "shape", None) == () else value
