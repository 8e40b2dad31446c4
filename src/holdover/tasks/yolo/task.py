"""Fine-tuning a Darknet detector: its keys, its network, and the way to a Task."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import SerializeAsAny, model_validator

from holdover.config.parts import one_of
from holdover.config.schema import (
    Flag,
    MissingKey,
    Natural,
    NonNegative,
    Positive,
    Probability,
    Section,
)
from holdover.core.randomness import seed_for
from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.data.boxes import ignored_in, in_view
from holdover.data.preprocessing import Frame
from holdover.errors import UserError
from holdover.layers import Yolo
from holdover.layers.yolo import BoxLoss, YoloLoss, YoloTerms
from holdover.models.darknet.network import Darknet, from_cfg
from holdover.models.darknet.shapes import Layer, for_fine_tuning
from holdover.report.average_precision import Matches, coco_means, match, precision_curves
from holdover.runs.folder import RunFolder
from holdover.tasks import Context, Setup
from holdover.tasks.detect.config import ANY_BOXES, BoxedData
from holdover.tasks.detect.outcomes import Truths, for_metrics
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.config import ImageConfig
from holdover.tasks.vision.forward import one_ahead
from holdover.tasks.vision.setup import augmentation_for, image_task

_FIRST_OBJECTNESS = 0.01  # It starts low, or the loss of empty cells would swamp the first steps.
_FIRST_KERNEL_STD = 0.01


class DarknetSection(Section):
    name: str
    freeze: Natural | Flag
    batch_stats: Literal["update", "freeze"]
    anchors: tuple[tuple[Positive, Positive], ...] | None


class YoloLossSection(Section):
    iou_loss: BoxLoss
    iou_thresh: Probability
    ignore_thresh: Probability
    rescore: Flag
    box_weight: NonNegative
    objectness_weight: NonNegative
    class_weight: NonNegative

    def build(self) -> YoloLoss:
        return YoloLoss(**self.settings())


class YoloConfig(ImageConfig):
    model: Annotated[DarknetSection, one_of({"darknet": DarknetSection}, own=None)]
    data: Annotated[SerializeAsAny[BoxedData], ANY_BOXES]
    loss: YoloLossSection

    @model_validator(mode="after")
    def _suits_a_darknet_model(self) -> Self:
        if not self.init_from:
            raise MissingKey(
                "init_from is missing; add init_from=RUN, from `holdover import-darknet`"
            )
        if self.data.normalize:
            raise ValueError(
                "data.normalize: a Darknet model takes pixels from 0 to 1; make it null"
            )
        return self


def source_cfg(path: str) -> dict[str, Any]:
    """The `cfg` and `dialect` of an imported or a fine-tuned run, if that model can be trained."""
    try:
        folder = RunFolder.open(path)
        known = folder.config() | folder.metadata()
    except UserError as error:
        raise UserError(f"init_from: {error}") from error
    if not {"cfg", "dialect"} <= known.keys():
        raise UserError(
            f"init_from: {path} is no Darknet model; make one by `holdover import-darknet`"
        )
    if not (pairs := heads(from_cfg(known["cfg"], known["dialect"]))):
        raise UserError(f"init_from: {path} has no [yolo] layer, so it cannot be fine-tuned")
    for head, yolo in pairs:
        wanted = "logistic" if yolo.options["new_coords"] else "linear"
        options = head.options.get("activation"), head.options.get("batch_normalize")
        if head.kind != "convolutional" or options != (wanted, 0):
            raise UserError(
                f"init_from: the [yolo] in line {yolo.line} of its cfg can be trained only behind "
                f"a [convolutional] with activation={wanted} and no batch norm"
            )
    return {"cfg": known["cfg"], "dialect": known["dialect"]}


def adapted(
    source: dict[str, Any], section: DarknetSection, size: tuple[int, int], classes: int
) -> dict[str, Any]:
    """Like `source`, for this size, this number of classes and the section's anchors."""
    model = from_cfg(source["cfg"], source["dialect"])
    counts = {yolo.options["num"] for _, yolo in heads(model)}
    if section.anchors is not None and counts != {len(section.anchors)}:
        raise UserError(f"model.anchors: give as many as the cfg has, which is {max(counts)}")
    (height, width, _), grids = model.layers[0].shape, [yolo.shape for _, yolo in heads(model)]
    stride = max(round(height / grid[0]) for grid in grids)
    if size != (height, width) and any(side % stride for side in size):
        raise UserError(f"data.size: this model needs multiples of {stride}, not {list(size)}")
    text = for_fine_tuning(source["cfg"], source["dialect"], size, classes, section.anchors)
    return source | {"cfg": text}


def heads(model: Darknet) -> list[tuple[Layer, Layer]]:
    """Each [yolo] layer, after the head that feeds it."""
    return [pair for pair in pairwise(model.layers) if pair[1].kind == "yolo"]


def giving_logits(model: Darknet) -> Darknet:
    """The model with linear heads. Behind a saturated sigmoid, a cross-entropy has no gradient."""
    linear = {
        head: replace(head, options=head.options.copy({"activation": "linear"}))
        for head, _ in heads(model)
    }
    return model.clone(layers=tuple(linear.get(layer, layer) for layer in model.layers))


def learning_layers(model: Darknet, freeze: int | bool) -> tuple[str, ...]:
    """The heads, and the layers with weights from number `freeze` on. With True, only the heads."""
    layers, own = model.layers[1:], [head for head, _ in heads(model)]
    if freeze > len(layers):
        raise UserError(f"model.freeze: the model has {len(layers)} layers; lower it")
    first = len(layers) if freeze is True else freeze
    return tuple(
        layer.name
        for n, layer in enumerate(layers)
        if layer in own or (n >= first and layer.stored)
    )


def first_variables(model: Darknet, seed: int) -> Variables:
    """New heads, and zeros where `init_from` puts the source's arrays."""
    variables = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), _shapes(model))
    rng = np.random.default_rng(seed_for(seed, "init"))
    for head, yolo in heads(model):
        own = variables["params"][head.name]
        own["kernel"][:] = rng.normal(0, _FIRST_KERNEL_STD, own["kernel"].shape)
        bias = own["bias"].reshape(len(yolo.options["mask"]), -1)
        bias[:, 4] = math.log(_FIRST_OBJECTNESS / (1 - _FIRST_OBJECTNESS))
        bias[:, 5:] = -math.log(yolo.options["classes"])
    return variables


@lru_cache(maxsize=4)
def _shapes(model: Darknet) -> Variables:
    images = jax.ShapeDtypeStruct((1, *model.layers[0].shape), "f4")
    return jax.eval_shape(model.init, jax.random.key(0), images)


def build(config: YoloConfig, context: Context) -> Setup:
    source = dict(context.stored or source_cfg(str(config.init_from)))
    config = _with_input_shape(config, from_cfg(source["cfg"], source["dialect"]))
    data = config.data.prepare(context)
    own = adapted(source, config.model, data.preprocessing.shape[:2], len(data.classes))
    model = from_cfg(own["cfg"], own["dialect"]).clone(dtype=config.dtype)
    learning = learning_layers(model, config.model.freeze)
    scorer = Scorer(model, config.loss.build(), data.preprocessing.peak)
    updating = learning if config.model.batch_stats == "update" else ()

    def held_back(folder: RunFolder) -> tuple[str, ...]:
        """A head for other classes is of no use, even if there are as many of them."""
        is_same = list(data.classes) == folder.metadata()["classes"]
        return () if is_same else tuple(head.name for head, _ in heads(model))

    def score(variables: Variables, split: Split) -> Results:
        truths = Truths(split.labels, ignored_in(data.ignored, split.names))
        each = scorer.matches(variables, split, truths, data.frames(split), config.batch_size)
        matches, losses = zip(*each, strict=True)
        return {
            "loss": float(np.mean(losses)),
            **coco_means(precision_curves(matches)),
            "": for_metrics(matches, split.labels),
        }

    return image_task(
        config,
        context,
        data,
        model=model,
        init=partial(first_variables, model),
        loss=TrainingLoss(scorer, augmentation_for(config, context), updating),
        score=score,
        trainable=learning,
        held_back=held_back,
        # With its own cfg the run opens and resumes after its source has gone.
        metadata={key: own[key] for key in ("cfg", "dialect")},
    )


def _with_input_shape(config: YoloConfig, source: Darknet) -> YoloConfig:
    height, width, channels = source.layers[0].shape
    if config.data.channels not in (None, channels):
        raise UserError(f"data.channels: the model takes {channels}; make it null")
    shape = {"size": config.data.size or [height, width], "channels": channels}
    return config.model_copy(update={"data": config.data.model_copy(update=shape)})


@dataclass(frozen=True)
class Scorer:
    """A model with its loss, on stored pixel values that run up to `peak`."""

    model: Darknet
    loss: YoloLoss
    peak: int

    def logits(
        self, variables: Variables, images: Array, updating: tuple[str, ...] = ()
    ) -> tuple[list[Array], Variables]:
        """The output of each head, and the statistics that the layers in `updating` changed."""
        model = giving_logits(self.model)
        (outputs, _), changed = model.apply(
            variables, images, updating=updating, method="outputs", mutable="batch_stats"
        )
        by_name = dict(zip((layer.name for layer in model.layers[1:]), outputs, strict=True))
        logits = [by_name[head.name].astype(jnp.float32) for head, _ in heads(model)]
        return logits, dict(changed)

    def terms(self, logits: list[Array], boxes: Array, labels: Array) -> YoloTerms:
        """Summed over the [yolo] layers."""
        pairs = zip(self.layers, logits, strict=True)
        each = [self.loss(layer, x, boxes, labels) for layer, x in pairs]
        return jax.tree.map(lambda *terms: sum(terms), *each)

    @property
    def layers(self) -> list[Yolo]:
        return [self.model.yolo(layer) for _, layer in heads(self.model)]

    def matches(
        self,
        variables: Variables,
        split: Split,
        truths: Truths,
        frames: list[Frame],
        batch_size: int,
    ) -> Iterator[tuple[Matches, float]]:
        """Each image's matches and loss. The last batch is filled up, to compile only once."""

        def launch(start: int) -> tuple[Array, ...]:
            rows = np.arange(start, start + batch_size) % len(split)
            return _candidates_and_losses(
                self, variables, split.take(rows), in_view(truths.boxes[rows])
            )

        batches = one_ahead(map(launch, range(0, len(split), batch_size)))
        found = (own for batch in batches for own in zip(*jax.device_get(batch), strict=True))
        power, each = self.model.nms_power, zip(*truths, frames, found, strict=False)
        for truth, ignored, frame, (boxes, scores, loss) in each:
            yield match(boxes, scores, truth, ignored, power, frame.extent), float(loss)


@partial(jax.jit, static_argnums=0)
def _candidates_and_losses(
    scorer: Scorer, variables: Variables, pixels: Array, rows: Array
) -> tuple[Array, ...]:
    logits, _ = scorer.logits(variables, pixels.astype(jnp.float32) / scorer.peak)
    each = [layer.decode_logits(x) for layer, x in zip(scorer.layers, logits, strict=True)]
    boxes, scores = (jnp.concatenate(parts, axis=1) for parts in zip(*each, strict=True))
    terms = scorer.terms(logits, rows[..., 1:], rows[..., 0].astype(int))
    return boxes, scores, jnp.stack(terms).sum(0)


@dataclass(frozen=True)
class TrainingLoss:
    scorer: Scorer
    augment: Augmentation
    updating: tuple[str, ...]  # The layers whose batch statistics follow the data.

    def __call__(
        self, variables: Variables, batch: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Array, Variables, dict[str, Array]]:
        pixels, rows = batch
        images = pixels.astype(jnp.float32) / self.scorer.peak
        images, boxes, is_shown = self.augment.with_boxes(images, rows[..., 1:], key)
        labels = jnp.where(is_shown & (boxes[..., 2:] > 0).all(-1), rows[..., 0].astype(int), -1)
        logits, changed = self.scorer.logits(variables, images, self.updating)
        terms = self.scorer.terms(logits, boxes, labels)
        extras = {f"{name}_loss": term for name, term in terms._asdict().items()}
        return jnp.mean(sum(terms)), changed, extras
