"""A trained diffusion model."""

import logging
import math
import os
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from holdover.config import user_code
from holdover.config.naming import name_of
from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data import ImageData, Preprocessing, convert_arrays
from holdover.data.source import TEST
from holdover.diffusion import Process
from holdover.errors import UserError, blame, suggest
from holdover.formats.tables import write_csv
from holdover.report.outputs import check_outputs, writing
from holdover.report.pictures import save_picture
from holdover.report.progress import progress_bar
from holdover.tasks.diffuse.config import DiffuseEvalConfig, Generator
from holdover.tasks.diffuse.data import as_conditions, prepare
from holdover.tasks.diffuse.losses import validation_scores
from holdover.tasks.diffuse.model import Denoising, make_model, process_of
from holdover.tasks.diffuse.pictures import columns_for, grid, sample_paths, scatter
from holdover.tasks.diffuse.sampling import Drawing, Originals, classes_in_turn, in_own_units
from holdover.tasks.diffuse.task import examples_of, scores_of
from holdover.tasks.vision.run import ImageRun, expanded

_JUDGED = 1000
_GRID_PIXELS = 2**28
_MOST_SAMPLES = 10**6
_MOST_VALUES = 2**31  # Samples that are held in memory as floats may take 8 GiB together.
_HOW = ("sampler", "steps", "spacing", "eta", "guidance")
_OTHER_ARGUMENTS = ("label", "condition", "init_image", "mask", "strength")
_log = logging.getLogger(__name__)


class _Request(NamedTuple):
    """What to draw. The conditions take turns."""

    drawing: Drawing
    total: int
    conditions: np.ndarray
    seed: int
    originals: Originals | None = None


class DiffusionRun(ImageRun):
    """The run of a diffusion model, which draws samples."""

    @cached_property
    def model(self) -> Denoising:
        """`model.apply(variables, noisy, t, condition)`, for pixels from -1 to 1."""
        return make_model(self._generator({}), self._objects, self._metadata)

    @property
    def process(self) -> Process:
        """The forward process, from the stored buffers, as the samplers take it."""
        return process_of(self._arrays)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The height, width and channels of the images that `model` takes."""
        if len(self._shape) == 1:
            raise UserError(f"image_shape: this run draws vectors of size {self._shape[0]}")
        return super().image_shape

    def sample(
        self,
        count: int,
        *,
        seed: int = 0,
        label: str | int | None = None,
        condition: Any = None,
        init_image: Any = None,
        mask: Any = None,
        strength: float | None = None,
        **how: Any,
    ) -> np.ndarray:
        """Images from 0 to 1 as [count, height, width, channels], or vectors in their own units.

        Args:
            count: How many, up to a million and up to 8 GiB.
            seed: Of the noise. A sample is the same whatever the count.
            label: A class's name, or else its index. Without it the classes take turns, and an
                `init_image` is changed without regard to any class.
            condition: For a run that is conditioned on vectors or images: one, or several that take
                turns. Without it the samples are unconditional.
            init_image: Images to change, which take turns: paths, PIL images or arrays, one or
                many, of any size. Floats run from 0 to 1.
            mask: One image, or one for each of `init_image`, that is white where it is to be drawn
                anew. The rest stays as it is.
            strength: How much noise is added to `init_image`, up to 1, which leaves nothing of it.
                The default is 1 with a mask, and 0.5 without.
            how: Changes to the run's `sample` settings: `sampler`, `steps`, `spacing`, `eta` and
                `guidance`. A sampler of your own is given as itself, or as `"module.name"`.
        """
        self._check_count(count, "count")
        editing = {"init_image": init_image, "mask": mask, "strength": strength}
        request = self._request(count, seed, label, condition, **editing, **how)
        return np.concatenate(list(self._batches(request)))

    def sample_grid(
        self, count: int, *, seed: int = 0, label: str | int | None = None, **how: Any
    ) -> np.ndarray:
        """The same samples as one picture in uint8: a grid of images, or vectors over the data.

        Args:
            count: How many.
            seed: As for `sample`.
            label: As for `sample`.
            how: The other arguments of `sample`.
        """
        if len(self._shape) == 1:
            return scatter(self.sample(count, seed=seed, label=label, **how), self._arrays)
        self._check_count(count, "count", _GRID_PIXELS)
        request = self._request(count, seed, label, **how)
        # Each column shows the samples of one original, or else of one condition.
        in_turn = len(request.originals.pixels if request.originals else request.conditions)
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

        An image that was made from a file has that file's name in place of the class. Vectors are
        the rows of one file, samples.csv.

        Args:
            count: How many, up to a million.
            folder: Where they go. It must hold no other images, so that sets never mix.
            seed: As for `sample`.
            label: As for `sample`.
            how: The other arguments of `sample`.
        """
        self._check_count(count, "count", is_held=False)
        request = self._request(count, seed, label, **how)
        if len(self._shape) == 1:
            return [self._save_rows(request, Path(folder).expanduser() / "samples.csv")]
        names = [*self.classes[: self.model.num_classes], None]
        labels = request.conditions if self.model.num_classes else [-1]
        endings = [names[label] for label in islice(cycle(labels), count)]
        if request.originals and request.originals.names:
            endings = list(islice(cycle(request.originals.names), count))
        inputs = request.originals.files if request.originals else []
        paths = sample_paths(Path(folder).expanduser(), endings, inputs)
        for path, image in zip(paths, chain.from_iterable(self._batches(request)), strict=True):
            save_picture(np.round(255 * image).astype(np.uint8), path)
        return paths

    def _save_rows(self, request: _Request, path: Path) -> Path:
        check_outputs([path], "--out", (".csv",))
        with writing(path) as draft, draft.open("w", newline="") as file:
            write_csv(file, chain.from_iterable(x.tolist() for x in self._batches(request)))
        return path

    @property
    def _shape(self) -> tuple[int, ...]:
        size = self._metadata["preprocessing"].get("size")
        return (size,) if size else self._preprocessing.shape

    def _check_count(
        self, count: Any, key: str, pixels_of_a_picture: int | None = None, *, is_held: bool = True
    ) -> None:
        most, holder = _MOST_VALUES // math.prod(self._shape), "one call gives"
        if pixels_of_a_picture:
            height, width, _ = self._shape
            most, holder = pixels_of_a_picture // (height + 2) // (width + 2), "one picture holds"
        if not (isinstance(count, int | np.integer) and count > 0):
            raise UserError(f"{key}: must be a whole number from 1, not {count!r}")
        if count > (most := min(most, _MOST_SAMPLES) if is_held else _MOST_SAMPLES):
            raise UserError(f"{key}: {holder} up to {most:,}; draw more with other seeds")

    def _generator(self, changes: dict[str, Any]) -> Generator:
        entries = {key: self._saved[key] for key in Generator.model_fields}
        return validate(Generator, entries | changes).with_usual(self._shape)

    def _request(
        self,
        count: int,
        seed: int,
        label: str | int | None,
        condition: Any = None,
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
        sampler, objects = changes.get("sampler"), dict(self._objects)
        if callable(sampler):
            changes["sampler"], objects["sampler"] = {"given": name_of(sampler)}, sampler
        elif isinstance(sampler, str) and "." in sampler:
            changes["sampler"] = {"_target_": sampler}
            user_code.allow_imports_for(changes, None)
        sample = self._with_fitting_eta(self._saved["sample"] | changes, "eta" in changes)
        config = self._generator({"seed": _plain(seed), "sample": sample})
        drawing = Drawing.of(self.model, self._shape, config.sample, objects)
        originals = self._originals(count, init_image, mask, _plain(strength))
        if label is not None:
            told = np.array([self._index_of(label)], np.int32)
        elif self.model.condition_shape or (originals and self.model.num_classes):
            told = self.model.hidden(1)
            is_always_told = config.diffusion.label_dropout == 0
            if condition is None and (is_always_told or changes.get("guidance", 1) != 1):
                cause = "diffusion.label_dropout=0" if is_always_told else "guidance"
                what = "label: give the class to draw" if told.ndim == 1 else "condition: give one"
                raise UserError(f"{what}, which {cause} needs")
        else:
            told = classes_in_turn(self.model)
        told = told if condition is None else self._conditions(condition)
        return _Request(drawing, count, told, config.seed, originals)

    def _originals(self, count: int, *editing: Any) -> Originals | None:
        if all(argument is None for argument in editing):
            return None
        if len(self._shape) == 1:
            raise UserError("init_image: this run draws vectors, and only images can be changed")
        images, masks, strength = editing
        originals = Originals.read(images, masks, strength, self._preprocessing)
        if originals and count < len(originals.pixels):
            _log.warning("count: only the first %s of the images to change are used", count)
        return originals

    def _conditions(self, given: Any) -> np.ndarray:
        """From arrays, a .npy file, numbers with commas between them, or images' files."""
        if not (shape := self.model.condition_shape):
            raise UserError("condition: this run takes none; a class is chosen by label")
        if isinstance(given, str | os.PathLike):
            with blame(f"condition: cannot read {given}"):
                if Path(given).suffix.lower() == ".npy":
                    given = np.load(Path(given).expanduser())
                elif len(shape) == 1:
                    given = np.array(str(given).split(","), float)
                else:
                    given = convert_arrays(
                        expanded(given), Preprocessing(shape[0], shape[1], shape[2])
                    )
        with blame("condition"):
            is_one = np.shape(given) in (shape, shape[:-1] if shape[-1] == 1 else shape)
        found = as_conditions([given] if is_one else given, "condition")
        if found.shape[1:] != shape:
            raise UserError(f"condition: each must have the shape {shape}, not {found.shape[1:]}")
        return found

    def _batches(
        self, request: _Request, variables: Variables | None = None
    ) -> Iterator[np.ndarray]:
        (drawing, count, *rest), variables = request, variables or self.variables
        with progress_bar("sampling", count) as move_bar:
            for batch in drawing.batches(variables, count, *rest):  # type: ignore[arg-type]
                move_bar(len(batch))
                yield in_own_units(batch, variables)

    def _index_of(self, label: str | int) -> int:
        if not self.model.num_classes:
            advice = "is unconditional; train with diffusion.conditional=true"
            advice = "has no classes; give a condition" if self.model.condition_shape else advice
            raise UserError(f"label: this run {advice}")
        if str(label) in self.classes:
            return self.classes.index(str(label))
        # Where a class has a number for its name, an index could be taken for a name.
        numbered = any(name.isdecimal() for name in self.classes)
        if not numbered and str(label).isdecimal() and int(label) < len(self.classes):
            return int(label)
        raise UserError(f"label: no class is {label}; {suggest(label, self.classes)}")

    def _with_fitting_eta(self, sample: dict[str, Any], keeps_eta: bool) -> dict[str, Any]:
        """Another sampler than the run's gets eta 0, unless `keeps_eta`."""
        is_other = sample["sampler"] != self._saved["sample"]["sampler"]
        return sample | {"eta": 0.0} if is_other and not keeps_eta else sample

    def _for_eval(self, entries: dict[str, Any]) -> DiffuseEvalConfig:
        if self._spec.build is None:
            raise UserError("this model was imported, so it has no data to score; use sample")
        is_new = entries["sample"]["eta"] != self._saved["sample"]["eta"]
        sample = self._with_fitting_eta(entries["sample"], is_new)
        user_code.allow_imports_for(sample, None)
        return validate(DiffuseEvalConfig, entries | {"sample": sample}).with_usual(self._shape)

    def _prepared(self, config: Any, labelled: bool) -> ImageData:
        like = self._preprocessing if len(self._shape) == 3 else None
        return prepare(config.data, self._context, conditional=labelled, like=like)

    def _evaluate(
        self, config: DiffuseEvalConfig, variables: Variables, trust: bool
    ) -> dict[str, Any]:
        data, name, split = self._own_split(config, labelled=config.diffusion.conditional)
        levels = self._leaks(config.data, data, name)
        if levels is not None:
            split = split.only(np.flatnonzero(levels == TEST))
        if not split:
            raise UserError(f"eval.split: the model has seen a copy of every {name} image")
        drawing = Drawing.of(self.model, self._shape, config.sample, self._objects)
        examples = examples_of(config, self._context, data)
        about = {"split": name, "images" if len(self._shape) == 3 else "vectors": len(split)}
        if not config.judge:
            scores = scores_of(config, drawing, examples, data.train, variables, split)
            return about | self._with_metrics(config, scores)

        from holdover.tasks.diffuse.judging import judge, open_judge  # It loads scikit-learn.

        if len(self._shape) == 1:
            raise UserError("judge: it is for images, and this run draws vectors; leave it out")
        classifier, wanted = open_judge(config.judge, trust=trust), bool(config.metrics)
        count = config.eval.samples or min(_JUDGED, len(split))
        self._check_count(count, "eval.samples")
        told = classes_in_turn(self.model)
        if self.model.condition_shape:
            told = np.asarray(examples(split.take(slice(count)), split.labels[:count])[1])
        request = _Request(drawing, count, told, config.seed)
        samples = np.concatenate(list(self._batches(request, variables)))
        asked = np.resize(told, count) if self.model.num_classes else None
        scores = validation_scores(self.model, variables, split, examples, predictions=wanted)
        judged = judge(classifier, samples, asked, data, split)
        return about | self._with_metrics(config, scores) | judged


def _plain(value: Any) -> Any:
    """A NumPy or JAX scalar as Python's own, which the schema wants."""
    return value.item() if getattr(value, "shape", None) == () else value
