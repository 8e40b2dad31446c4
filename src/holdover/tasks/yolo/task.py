"""Fine-tuning a Darknet detector, from its config to a Task."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.data.boxes import ignored_in
from holdover.errors import UserError
from holdover.layers import Yolo, YoloLoss
from holdover.layers.yolo import YoloTerms
from holdover.models.darknet.network import Darknet, from_cfg
from holdover.report.average_precision import Matches, coco_means, match, precision_curves
from holdover.runs.folder import RunFolder
from holdover.tasks import Context, Setup
from holdover.tasks.detect.outcomes import Truths, for_metrics
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.forward import one_ahead
from holdover.tasks.vision.setup import augmentation_for, image_task
from holdover.tasks.yolo import network
from holdover.tasks.yolo.config import YoloConfig


def build(config: YoloConfig, context: Context) -> Setup:
    source = dict(context.stored or network.source_cfg(str(config.init_from)))
    config = _with_input_shape(config, from_cfg(source["cfg"], source["dialect"]))
    data = config.data.prepare(context)
    own = network.adapted(source, config.model, data.preprocessing.shape[:2], len(data.classes))
    model = from_cfg(own["cfg"], own["dialect"]).clone(dtype=config.dtype)
    learning = network.learning_layers(model, config.model.freeze)
    scorer = Scorer(model, config.loss.build(), data.preprocessing.peak)
    updating = learning if config.model.batch_stats == "update" else ()

    def held_back(folder: RunFolder) -> tuple[str, ...]:
        """A head for other classes is of no use, even if there are as many of them."""
        is_same = list(data.classes) == folder.metadata()["classes"]
        return () if is_same else tuple(head.name for head, _ in network.heads(model))

    def score(variables: Variables, split: Split) -> Results:
        truths = Truths(split.labels, ignored_in(data.ignored, split.names))
        each = scorer.matches(variables, split, truths, config.batch_size)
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
        init=partial(network.first_variables, model),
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
        model = network.giving_logits(self.model)
        (outputs, _), changed = model.apply(
            variables, images, updating=updating, method="outputs", mutable="batch_stats"
        )
        by_name = dict(zip((layer.name for layer in model.layers[1:]), outputs, strict=True))
        logits = [by_name[head.name].astype(jnp.float32) for head, _ in network.heads(model)]
        return logits, dict(changed)

    def terms(self, logits: list[Array], boxes: Array, labels: Array) -> YoloTerms:
        """Summed over the [yolo] layers."""
        pairs = zip(self.layers, logits, strict=True)
        each = [self.loss(layer, x, boxes, labels) for layer, x in pairs]
        return jax.tree.map(lambda *terms: sum(terms), *each)

    @property
    def layers(self) -> list[Yolo]:
        return [self.model.yolo(layer) for _, layer in network.heads(self.model)]

    def matches(
        self, variables: Variables, split: Split, truths: Truths, batch_size: int
    ) -> Iterator[tuple[Matches, float]]:
        """Each image's matches and loss. The last batch is filled up, to compile only once."""

        def launch(start: int) -> tuple[Array, ...]:
            rows = np.arange(start, start + batch_size) % len(split)
            return _candidates_and_losses(self, variables, split.take(rows), truths.boxes[rows])

        batches = one_ahead(map(launch, range(0, len(split), batch_size)))
        found = (own for batch in batches for own in zip(*jax.device_get(batch), strict=True))
        for truth, ignored, (boxes, scores, loss) in zip(*truths, found, strict=False):
            yield match(boxes, scores, truth, ignored, self.model.nms_power), float(loss)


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
        images, boxes, in_view = self.augment.with_boxes(images, rows[..., 1:], key)
        labels = jnp.where(in_view & (boxes[..., 2:] > 0).all(-1), rows[..., 0].astype(int), -1)
        logits, changed = self.scorer.logits(variables, images, self.updating)
        terms = self.scorer.terms(logits, boxes, labels)
        extras = {f"{name}_loss": term for name, term in terms._asdict().items()}
        return jnp.mean(sum(terms)), changed, extras
