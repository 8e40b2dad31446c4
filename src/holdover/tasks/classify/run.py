"""A trained classifier."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from holdover import data
from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data.files import some
from holdover.errors import UserError
from holdover.models.normalized import Normalized
from holdover.report.summary import typed
from holdover.tasks import Answer, Predictions
from holdover.tasks.classify import scores
from holdover.tasks.classify.config import ClassifyConfig, ClassifyEvalConfig
from holdover.tasks.classify.confusion import describe, draw_confusion
from holdover.tasks.vision.answers import class_answers
from holdover.tasks.vision.backbones import make_model
from holdover.tasks.vision.forward import compiled_forward, in_batches, outputs_of
from holdover.tasks.vision.run import ImageRun, expanded

_PREDICTED_AT_ONCE = 32
_log = logging.getLogger(__name__)


class ClassifierRun(ImageRun):
    @cached_property
    def model(self) -> Normalized:
        """`model.apply(variables, images)` gives logits, for pixels in 0..1 at the run's size."""
        return make_model(validate(ClassifyConfig, self._saved), self._objects, len(self.classes))

    def predict(self, images: Any) -> np.ndarray:
        """The probability of each of `classes`: [images, classes].

        Args:
            images: Paths, PIL images or arrays, one or many, of any size. Floats run from 0 to 1.
        """
        return softmax(self._forward("__call__", images), axis=-1)

    def predict_each(self, inputs: Sequence[str]) -> Iterator[Answer]:
        """Yields each image's most likely class, and the probability of every class.

        Args:
            inputs: Image files and folders.
        """
        return class_answers(self.predict, self.classes, inputs)

    def features(self, images: Any) -> np.ndarray:
        """The input of the last layer: [images, features].

        Args:
            images: As `predict` takes them.
        """
        return self._forward("features", images)

    def _forward(self, method: str, images: Any) -> np.ndarray:
        pixels = data.convert_arrays(expanded(images), self._preprocessing)
        forward = compiled_forward(self.model, method, self._preprocessing.peak)
        return in_batches(
            forward, self.variables, pixels.__getitem__, len(pixels), _PREDICTED_AT_ONCE
        )

    def _for_eval(self, entries: dict[str, Any]) -> ClassifyEvalConfig:
        return validate(ClassifyEvalConfig, entries)

    def _evaluate(self, config: Any, variables: Variables, trust: bool) -> dict[str, Any]:
        if config.eval.split == "all":
            source, like = config.data.source(self._context), self._preprocessing
            found = data.prepare(source, val_fraction=0, test_fraction=0, preprocessing=like)
            name, splits = "all", list(found.splits.values())
        else:
            found, name, split = self._own_split(config, "add eval.split=all to score every image")
            splits = [split]
        if strange := [label for label in found.classes if label not in self.classes]:
            raise UserError(f"data.path: the run knows {some(self.classes)}, not {some(strange)}")
        own_index = np.array([self.classes.index(label) for label in found.classes])
        labels = own_index[np.concatenate([split.labels for split in splits])]
        peak, names = self._preprocessing.peak, [n for split in splits for n in split.names]
        logits = np.concatenate(
            [outputs_of(self.model, variables, split, peak, config.batch_size) for split in splits]
        )
        figures = scores.scores(labels, logits) | {"": Predictions(logits, labels)}
        return {
            "split": name,
            "images": len(labels),
            **(self._trained_on(config, splits) if name == "all" else {}),
            **self._with_metrics(config, figures),
            **scores.details(labels, logits.argmax(-1), self.classes, names),
        }

    def _trained_on(self, config: Any, scored: list[data.Split]) -> dict[str, Any]:
        """Counts by their pixels, so that copies under other names and in other folders count."""
        for section in config.data, validate(ClassifyConfig, self._saved).data:
            with suppress(UserError), _quiet():
                own = section.prepare(self._context, self._preprocessing)
                if own.fingerprint == self._folder.info()["fingerprint"]:
                    break
        else:
            _log.warning("the run's own data is not at hand, so these may be its training images")
            return {}
        known = set(_digests(own.train))
        count = sum(digest in known for split in scored for digest in _digests(split))
        if count:
            _log.warning(
                "%s of these %s images were trained on, so this is no score on unseen data",
                f"{count:,}",
                f"{sum(map(len, scored)):,}",
            )
        return {"trained_on": count}

    def _details(self, results: dict[str, Any]) -> str:
        picture = self.path / f"confusion-{results['split']}.png"
        try:
            draw_confusion(results, picture)
        except OSError as error:  # A read-only run can still be scored.
            _log.warning("cannot write %s: %s", picture, error.strerror)
            return describe(results)
        return f"{describe(results)}\n\nThe confusion matrix is drawn in {typed(picture)}."


def _digests(split: data.Split) -> Iterator[bytes]:
    for start in range(0, len(split), _PREDICTED_AT_ONCE):
        for image in split.take(slice(start, start + _PREDICTED_AT_ONCE)):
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
