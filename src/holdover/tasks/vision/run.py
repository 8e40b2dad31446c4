"""What the runs of all image tasks share."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from holdover.config.compose import amend, option_defaults
from holdover.data import ImageData, Preprocessing, Split, find_images
from holdover.data.seen import exposure
from holdover.data.source import SPLITS, TEST
from holdover.errors import UserError
from holdover.models.classifier import MIN_STD
from holdover.models.pretrained import SEEN, as_torch
from holdover.models.weights_file import FIELDS
from holdover.tasks import Answer, Inference, Run, Weights
from holdover.tasks.vision.data_config import Data
from holdover.tasks.vision.history import history_of

T = TypeVar("T")

_NOT_IN_SHAPES = ("heads", "antialias", "epsilon")  # the fields that no tensor shows


class ImageRun(Run):
    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the model's outputs."""
        return tuple(self._metadata["classes"])

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The height, width and channels of the images that `model` takes."""
        return self._preprocessing.shape

    def weights(self) -> Weights:
        """What a safetensors export holds. A ResNet, a ConvNeXt or a ViT gets timm's names."""
        statistics = dict(self._arrays.get("batch_stats", {}))
        normalizer = statistics.pop("normalizer", None)
        found = normalizer and as_torch({**self._arrays, "batch_stats": statistics})
        if not found:
            return super().weights()
        tensors, shape = found
        stored = self._saved["model"]
        shape[FIELDS] = {key: stored[key] for key in _NOT_IN_SHAPES if key in stored}
        inputs = {"mean": normalizer["mean"], "std": np.sqrt(normalizer["var"]).clip(MIN_STD)}
        seen = history_of(self._folder, self._context, []).seen
        return Weights(tensors, self._metadata | shape | inputs | {SEEN: seen.hashes()})

    def _image_inference(
        self, function: Callable[..., Any], shape: tuple[int, ...] = (), **metadata: Any
    ) -> Inference:
        """For a function of images from 0 to 1, which have the run's shape unless one is given."""
        size = (3, *(shape or self._preprocessing.shape))
        examples = np.random.default_rng(0).random(size, np.float32)
        return Inference(function, examples, "images", self._metadata | metadata)

    @property
    def _preprocessing(self) -> Preprocessing:
        return Preprocessing.from_json(self._metadata["preprocessing"])

    def _amended(self, overrides: Sequence[str]) -> dict[str, Any]:
        """Also takes `data=NAME`, which replaces the source of the images with that option's."""
        if any(text.partition("=")[0] in ("data", "data.path") for text in overrides):
            # What was vouched for the run's own images says nothing of others.
            is_vouched = self._saved.get("data", {}).get("unseen")
            if is_vouched and "data.unseen" in self._spec.eval_keys:
                overrides = ["data.unseen=false", *overrides]
        chosen = [text for text in overrides if text.partition("=")[0] == "data"]
        if not (chosen and "data" in self._spec.eval_keys):
            return super()._amended(overrides)
        name = chosen[-1].partition("=")[2]
        defaults = option_defaults("data", {"data": {"name": name}}, None)
        section = {key.removeprefix("data."): value for key, value in defaults.items()}
        section |= {k: v for k, v in self._saved["data"].items() if k in Data.model_fields}
        entries = super()._amended(()) | {"data": section | {"name": name}}
        others = [text for text in overrides if text not in chosen]
        return amend(entries, others, self._eval_keys, "eval")

    def _own_split(
        self, config: Any, advice: str = "point it at that data", *, labelled: bool = True
    ) -> tuple[ImageData, str, Split]:
        """The run's data, with the split that was asked for or the one furthest from training."""
        data = self._prepared(config, labelled)
        if data.fingerprint != self._folder.info()["fingerprint"]:
            raise UserError(
                "data.path: this is not the data that the run was trained on, so its split "
                f"would be no honest test; {advice}"
            )
        present = dict(reversed(data.splits.items()))
        name = config.eval.split or next(iter(present))
        if name not in present:
            raise UserError(f"eval.split: the run has no {name} set; choose {' or '.join(present)}")
        return data, name, present[name]

    def _prepared(self, config: Any, labelled: bool) -> ImageData:
        return config.data.prepare(self._context, self._preprocessing, labelled=labelled)

    def _leaks(self, section: Data, data: ImageData, name: str) -> np.ndarray | None:
        """As `exposure` gives it, if this set holds images that it should not.

        Only a run without a record can have such a set, since it keeps the split that it had.
        """
        if self._folder.seen():
            return None
        seen, split = history_of(self._folder, self._context, [section]).seen, SPLITS.index(name)
        levels = exposure(data.samples, seen, published=data.published)
        levels = levels[data.samples.splits == split]
        return np.where(levels < split, levels, TEST) if levels.min() < split else None


def expanded(images: Any) -> Any:
    """The image files at a path, which may be a folder's. Anything else stays as it is."""
    return find_images(images) if isinstance(images, str | os.PathLike) else images


def in_chunks(
    predict: Callable[[Sequence[Path]], Iterable[T]], paths: Sequence[Path], size: int = 256
) -> Iterator[tuple[Path, T]]:
    """Each path with its prediction. Only `size` images and results are held at a time."""
    for start in range(0, len(paths), size):
        chunk = paths[start : start + size]
        yield from zip(chunk, predict(chunk), strict=True)


def class_answer(classes: Sequence[str], path: Path, row: np.ndarray) -> Answer:
    """An image's most likely class, from the probability of every class."""
    label, probabilities = classes[int(row.argmax())], dict(zip(classes, row.tolist(), strict=True))
    record = {"path": str(path), "label": label, "probabilities": probabilities}
    return Answer(record, [(path, label, f"{row.max():.3f}")])
