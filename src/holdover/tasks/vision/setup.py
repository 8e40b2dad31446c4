"""The steps that every image task takes from its config to its Setup."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from holdover.config.objects import recorder
from holdover.config.optimization import Plateau
from holdover.config.parts import Part
from holdover.core.modules import check_training_mode, count_parameters, layers_stuck_in_eval
from holdover.core.task import Results, Variables
from holdover.data import ImageData, Split
from holdover.data.files import digest_of
from holdover.errors import UserError
from holdover.runs.folder import RunFolder
from holdover.tasks import Context, Setup, TaskSpec, gradient_task
from holdover.tasks.gradient import placement_for
from holdover.tasks.gradient_step import Loss
from holdover.tasks.networks import name_of_network, record_model
from holdover.tasks.run import runs_holding
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.config import Augment, BackboneConfig, ImageConfig, Tunable
from holdover.tasks.vision.data_config import Data
from holdover.tasks.vision.feed import WHOLE, Feed, fits_on_device
from holdover.tasks.vision.history import record_of

EVAL_KEYS = ("eval.split", "batch_size", "data.unseen")  # beside those that say where the data is
IMAGE_OBJECTS = {
    "model": record_model,
    "augment": recorder(*Augment.model_fields),
    "data": recorder(*(key for key in Data.model_fields if key != "name")),
}


def augmentation_for(config: ImageConfig, context: Context, *, mixes: bool = False) -> Augmentation:
    """`mixes` says that the task's loss calls `Augmentation.mixed`, which mixup needs."""
    section = config.augment
    if section.mixup and not mixes:
        raise UserError("augment.mixup: this task cannot blend its targets; set it to 0")
    own = context.part(section, "augment") if isinstance(section, Part) else None
    return Augmentation(**{key: getattr(section, key) for key in Augment.model_fields}, own=own)


def image_task(
    config: ImageConfig,
    context: Context,
    data: ImageData,
    *,
    model: nn.Module,
    init: Callable[[int], Variables],
    loss: Loss,
    score: Callable[[Variables, Split], Results],
    show: Callable[[Variables], Results] = lambda variables: {},
    batch: Callable[[Feed, int, slice], Any] = Feed.batch,
    held_back: Callable[[RunFolder], tuple[str, ...]],
    output_noun: str = "classes",
    metadata: dict[str, Any] | None = None,
    **tuning: Any,
) -> Setup:
    """A `gradient_task` that feeds the training images and scores the held-out ones.

    `score` gives one split's figures, with its Predictions under "", and `show` any pictures.
    `output_noun` says what `data.classes` are, for the first line of output, and `metadata` adds to
    what spec.json records. `tuning` has the `trainable` and `rates` of `gradient_task`.
    """
    _refuse_choosing_without_validation(config, data)
    placement = placement_for(config, context.team)
    resident = placement.state if fits_on_device(data.train, placement) else None
    feed = Feed(data.train, config.batch_size, config.seed, resident, config.accumulate)

    def evaluate(variables: Variables, final: bool) -> Results:
        results: Results = {}
        for name, split in data.held_out(final=final).items():
            results |= {f"{name}_{k}" if k else name: v for k, v in score(variables, split).items()}
        return results | show(variables)

    shapes = jax.eval_shape(lambda: init(config.seed))
    setup = gradient_task(
        config,
        context,
        init=init,
        batch=lambda step, part: batch(feed, step, part),
        loss=loss,
        evaluate=evaluate,
        steps_per_epoch=feed.steps_per_epoch,
        model=model,
        description=_description(config, model, shapes, data, output_noun),
        metadata={
            "classes": data.classes,
            "preprocessing": data.preprocessing.to_json(),
            **(metadata or {}),
        },
        fingerprint=data.fingerprint,
        seen={} if context.folder else record_of(data, config.data, context),
        held_back=held_back,
        **tuning,
    )
    if isinstance(config.model, Part):
        still = layers_stuck_in_eval(
            lambda v: loss(v, batch(feed, 0, WHOLE), jax.random.key(0))[1], shapes
        )
        still = [layer for layer in still if layer not in ("normalizer", "targets")]
        check_training_mode(model.network, still, "model", is_new=not context.restoring)
    return setup


def _description(
    config: ImageConfig, model: nn.Module, shapes: Variables, data: ImageData, noun: str
) -> str:
    """It names the backbone's rate, since that may have been lowered without being asked for."""
    network, parameters = getattr(model, "network", model), count_parameters(shapes["params"])
    rate = config.model.backbone_lr if isinstance(config.model, Tunable) else None
    slowed = f", model.backbone_lr={rate:g}" if isinstance(rate, float) else ""
    classes = f"{len(data.classes)} {noun} of " * (len(data.classes) > 1)
    shape = "x".join(map(str, data.preprocessing.shape))
    counts = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    return (
        f"{name_of_network(network)} ({parameters:,} parameters{slowed}) "
        f"on {classes}{shape} images ({counts})"
    )


def _refuse_choosing_without_validation(config: ImageConfig, data: ImageData) -> None:
    if data.val is None and isinstance(config.schedule, Plateau):
        raise UserError("schedule=plateau needs a validation set; set data.val_fraction above 0")
    judge = config.best_by or "val_"
    is_logged_anyway = judge == "train_loss" or (
        judge in config.metrics and not config.metrics[judge].label
    )
    if data.val is None and (config.best_by or config.early_stop) and not is_logged_anyway:
        key = "best_by" if config.best_by else "early_stop"
        raise UserError(f"{key} needs a validation set; set data.val_fraction above 0")


def _refuse_new_data() -> None:
    raise UserError(
        "data.path: the images, labels or split are not those that the run began with; "
        "point data.path at the original data, or train a new run with init_from=RUN"
    )


def image_spec(*, build: Callable[[Any, Context], Setup], **fields: Any) -> TaskSpec:
    """A TaskSpec for images: it pools folds, and takes `model`, `data` and `augment` as objects.

    Args:
        build: As in TaskSpec. Where the step that it builds reads the `variables` of another run,
            it is called again, so that nothing is held out which that teacher has seen.
        fields: The other fields of TaskSpec.
    """
    usual: dict[str, Any] = {
        "config": BackboneConfig,
        "objects": IMAGE_OBJECTS,
        "resume_keys": ("data.path", "data.labels", "devices"),
        "fold_key": "data.fold",
        "on_new_fingerprint": _refuse_new_data,
    }
    return TaskSpec(build=partial(_with_teachers, build), **usual | fields)


def _with_teachers(build: Callable[[Any, Context], Setup], config: Any, context: Context) -> Setup:
    setup = build(config, context)
    taught = runs_holding(getattr(getattr(setup, "task", None), "constants", ()))
    if not taught or (context.stored and "teachers" not in context.stored):
        return setup
    digests = sorted(digest_of(map(np.asarray, arrays)) for arrays in taught.values())
    if not context.stored:
        setup = build(config, replace(context, teachers=tuple(map(RunFolder, taught))))
    elif digests != context.stored["teachers"]:
        raise UserError(
            f"the teacher {', '.join(map(str, taught))} no longer has the weights that this run "
            "began with; bring those back, or train a new run with init_from=RUN"
        )
    return replace(setup, metadata=setup.metadata | {"teachers": digests})
