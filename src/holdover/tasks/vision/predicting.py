"""Runs that answer for new images: alone, as an ensemble, and with Grad-CAM's picture."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from holdover.core.compiling import code_cache
from holdover.data import convert_arrays, find_images, open_image
from holdover.data.preprocessing import as_pictures, as_rgb
from holdover.errors import UserError, suggest
from holdover.models.explaining import grad_cam
from holdover.report.pictures import picture_paths, save_picture, with_heat, without_own_pictures
from holdover.tasks import Answer, Run
from holdover.tasks.vision.forward import compiled_forward, in_batches
from holdover.tasks.vision.outcomes import OutcomesRun
from holdover.tasks.vision.run import expanded, in_chunks

_PREDICTED_AT_ONCE = 32


class Ensemble(NamedTuple):
    """Several runs that answer with the mean of their probabilities, or of their values.

    Attributes:
        predict, predict_each: As each of the runs has them.
    """

    classes: tuple[str, ...]
    predict: Callable[..., Any]
    predict_each: Callable[..., Iterator[Answer]]


class AveragingRun(OutcomesRun):
    """A run whose outputs can be averaged with those of others."""

    predict: Callable[..., Any]
    _others: tuple["AveragingRun", ...] = ()

    def ensemble(self, others: Iterable[Self]) -> Ensemble:
        """This run together with others, such as the other folds of its sweep.

        Args:
            others: Runs of the same task, with the same classes and the same `image_shape`.
        """
        joined = copy.copy(self)
        joined._others = tuple(others) if isinstance(others, Iterable) else (others,)
        for other in joined._others:
            if not isinstance(other, Run):
                raise UserError(f"ensemble: give runs as `holdover.load` opens them, not {other!r}")
            kinds = [(type(run), getattr(run, "classes", ())) for run in (self, other)]
            if kinds[0] != kinds[1] or self._preprocessing != other._preprocessing:
                raise UserError(
                    f"{other.path} and {self.path} differ in their task, classes or image size, "
                    "so they make no ensemble"
                )
        return Ensemble(self.classes, joined.predict, joined.predict_each)

    def _of_members(self, pixels: np.ndarray, batch_size: int) -> list[np.ndarray]:
        """The outputs of this run's model, and of each other one in its ensemble."""
        return [run._forward("__call__", pixels, batch_size) for run in (self, *self._others)]

    def _forward(self, method: str, pixels: np.ndarray, batch_size: int) -> np.ndarray:
        forward = compiled_forward(self.model, method, self._preprocessing.peak)
        batches = in_batches(forward, self.variables, pixels.__getitem__, len(pixels), batch_size)
        return np.concatenate(list(batches))


class BackboneRun(AveragingRun):
    def features(self, images: Any) -> np.ndarray:
        """The input of the last layer: [images, features].

        Args:
            images: As `predict` takes them.
        """
        return self._forward("features", self._pixels(images), _PREDICTED_AT_ONCE)

    def grad_cam(self, images: Any, label: str | None = None) -> list[np.ndarray]:
        """For each image, a map [height, width] from 0 to 1 of the parts that speak for a class.

        Args:
            images: As `predict` takes them.
            label: That class. By default it is the most likely, or a regressor's first target.
        """
        if label is not None and str(label) not in self.classes:
            raise UserError(f"label: there is no {label}; {suggest(label, self.classes)}")
        maps = []
        for photo in as_pictures(expanded(images)):
            (row,) = self.predict(photo[None])
            chosen = self._to_explain(row) if label is None else self.classes.index(str(label))
            maps.append(self._heat_map(photo, chosen))
        return maps

    def _pixels(self, images: Any) -> np.ndarray:
        return convert_arrays(expanded(images), self._preprocessing)

    def _predictions(self, images: Any) -> list[np.ndarray]:
        return self._of_members(self._pixels(images), _PREDICTED_AT_ONCE)

    def _to_explain(self, row: np.ndarray) -> int:
        """The output that Grad-CAM explains, for one row of `predict`."""
        return int(row.argmax())

    def _heat_map(self, photo: np.ndarray, chosen: int) -> np.ndarray:
        images = self._pixels(photo[None]) / np.float32(self._preprocessing.peak)
        each = [
            _compiled_grad_cam(run.model)(run.variables, images, np.array([chosen]))[0]
            for run in (self, *self._others)
        ]
        heat = np.mean([_up_to_one(np.asarray(own)) for own in each], axis=0)
        return _up_to_one(self._preprocessing.frame(photo.shape).on_photo(heat, photo.shape))

    def _answers(
        self, inputs: Sequence[str], draw: str | None, answer: Callable[[Path, np.ndarray], Answer]
    ) -> Iterator[Answer]:
        """Each image's `answer` for its row of `predict`. The folder `draw` gets its Grad-CAM."""
        paths = without_own_pictures(find_images(inputs), draw)
        pictures = picture_paths(paths, draw, "--draw", inputs)
        for path, row in in_chunks(self.predict, paths):
            found = answer(path, row)
            if draw:
                photo = open_image(path)
                heat = self._heat_map(photo, self._to_explain(row))
                save_picture(with_heat(as_rgb(photo), heat), pictures[path])
                found = found._replace(record={**found.record, "grad_cam": str(pictures[path])})
            yield found


@code_cache
def _compiled_grad_cam(model: Any) -> Any:
    return jax.jit(partial(grad_cam, model))


def _up_to_one(heat: np.ndarray) -> np.ndarray:
    return heat / (heat.max() or 1)
