"""What the image tasks share: steps of building a Task, and of reading a run."""

import os
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from holdover.core.task import Variables
from holdover.data import ImageData, Preprocessing, Split, find_images
from holdover.errors import UserError
from holdover.machine import devices
from holdover.tasks.gradient import Descent, Placement, compiled_step
from holdover.tasks.networks import record_model
from holdover.tasks.spec import Built, Run, TaskSpec
from holdover.tasks.vision.config import ImageConfig
from holdover.tasks.vision.feed import Feed, fits_on_device

RESUME_KEYS = ("data.path", "data.labels", "devices")


class ImageRun(Run):
    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self._metadata["classes"])

    @property
    def _preprocessing(self) -> Preprocessing:
        return Preprocessing.from_json(self._metadata["preprocessing"])

    def _check_same_data(self, data: ImageData, advice: str = "point it at that data") -> None:
        if data.fingerprint != self._folder.info()["fingerprint"]:
            raise UserError(
                "data.path: this is not the data that the run was trained on, so its split "
                f"would be no honest test; {advice}"
            )


def expanded(images: Any) -> Any:
    """The image files at a path, which may be a folder's. Anything else stays as it is."""
    return find_images(images) if isinstance(images, str | os.PathLike) else images


def side_of(data: ImageData, wanted: str | None) -> tuple[str, Split]:
    """The side that was asked for, or else the one furthest from training."""
    present = dict(reversed(data.splits.items()))
    name = wanted or next(iter(present))
    if name not in present:
        raise UserError(f"eval.split: the run has no {name} set; choose {' or '.join(present)}")
    return name, present[name]


def placement_for(config: ImageConfig) -> Placement:
    """By default, across as many devices as share a batch evenly."""
    present, batch_size = devices.siblings(), config.batch_size
    count = config.devices or max(n for n in range(1, len(present) + 1) if batch_size % n == 0)
    if count > len(present):
        raise UserError(f"devices: JAX sees {len(present)}, not {count}; lower it")
    if batch_size % count:
        raise UserError(f"batch_size: {batch_size} is no multiple of devices={count}; change one")
    return Placement.across(present[:count])


def feed_for(config: ImageConfig, train: Split, placement: Placement) -> Feed:
    resident = fits_on_device(train, placement)
    return Feed(train, config.batch_size, config.seed, placement, resident=resident)


def try_out(descent: Descent, variables: Variables, feed: Feed) -> None:
    """Traces a step on shapes alone, so that a faulty model is found before a run exists."""

    def placed(leaf: Any) -> Any:  # as in training, which then reuses this trace
        return leaf.update(sharding=descent.placement.state)

    state = jax.tree.map(placed, jax.eval_shape(descent.start, variables))
    compiled_step(descent).eval_shape(state, feed.batch(0), np.uint32(0))


def built(
    task: Any, config: ImageConfig, network: nn.Module, variables: Variables, data: ImageData
) -> Built:
    parameters = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    classes = f"{len(data.classes)} classes of " * (len(data.classes) > 1)
    shape = "x".join(map(str, data.preprocessing.shape))
    counts = ", ".join(f"{len(split):,} {side}" for side, split in data.splits.items())
    return Built(
        task,
        config,
        metadata={"classes": data.classes, "preprocessing": data.preprocessing.to_json()},
        fingerprint=data.fingerprint,
        description=f"{type(network).__name__} ({parameters:,} parameters) "
        f"on {classes}{shape} images ({counts})",
        devices=task.descent.placement.state.num_devices,
    )


def _refuse_new_data() -> None:
    raise UserError(
        "data.path: the images, labels or split are not those that the run began with; "
        "point data.path at the original data, or train a new run"
    )


image_kind = partial(TaskSpec, record={"model": record_model}, on_new_fingerprint=_refuse_new_data)
