"""Darknet's [yolo] layer (Redmon and Farhadi 2018, arXiv:1804.02767), and its loss.

A box is (x, y, w, h): its centre and size, as fractions of the image's width and height.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from optax import sigmoid_binary_cross_entropy as cross_entropy

from holdover.core.ranges import COUNT, FRACTION, NON_NEGATIVE
from holdover.errors import UserError, suggest
from holdover.layers.detection import iou

Grid = Float[Array, "batch rows columns channels"]
BoxLoss = Literal["mse", "iou", "giou", "diou", "ciou"]

_LARGEST_LOG_SIZE = 20.0  # Past it a box's area, or its gradient, could overflow float32.


@dataclass(frozen=True)
class Yolo:
    """Decodes a grid of anchor boxes, and has no weights.

    Each cell holds, for each anchor, x, y, w, h, objectness and the classes.

    Args:
        classes: The number of classes.
        anchors: The (w, h) of the anchors of all the model's [yolo] layers, as fractions.
        mask: The anchors that this layer predicts from, by their index.
        scale_x_y: How many cells wide the range of a box's centre is.
        new_coords: Whether a size is (2 t)^2 anchors, in place of exp(t). The layer before must
            then have applied a sigmoid to all channels.
    """

    classes: int
    anchors: tuple[tuple[float, ...], ...]
    mask: tuple[int, ...]
    scale_x_y: float = 1.0
    new_coords: bool = False

    def __post_init__(self) -> None:
        COUNT.check("Yolo: ", classes=self.classes)
        if not (self.mask and all(0 <= index < len(self.anchors) for index in self.mask)):
            raise UserError(f"Yolo: mask must count anchors from 0 to {len(self.anchors) - 1}")

    def __call__(self, x: Grid) -> Grid:
        """The layer's own output: the centre within its cell, the encoded size, and probabilities.

        Args:
            x: The output of the layer before.
        """
        centre, size, chances = jnp.split(self._by_anchor(x), [2, 4], -1)
        if not self.new_coords:
            centre, chances = jax.nn.sigmoid(centre), jax.nn.sigmoid(chances)
        centre = (centre - 0.5) * self.scale_x_y + 0.5
        return jnp.concatenate([centre, size, chances], -1).reshape(x.shape)

    def decode(self, x: Grid) -> tuple[Float[Array, "batch n 4"], Float[Array, "batch n classes"]]:
        """Every box, by row, column and anchor, and its score for each class.

        Args:
            x: The output of the layer before.
        """
        x = self._by_anchor(self(x))
        batch, rows, columns = x.shape[:3]
        cells = np.stack(np.meshgrid(range(columns), range(rows)), -1)[None, :, :, None]
        centre, size = (x[..., :2] + cells) / np.array([columns, rows]), x[..., 2:4]
        size = (2 * size) ** 2 if self.new_coords else jnp.exp(size.clip(max=_LARGEST_LOG_SIZE))
        boxes = jnp.concatenate([centre, size * self._own_anchors[None, None, None]], -1)
        scores = x[..., 4:5] * x[..., 5:]
        return boxes.reshape(batch, -1, 4), scores.reshape(batch, -1, self.classes)

    def decode_logits(self, logits: Grid) -> tuple[Array, Array]:
        """Like `decode`, but it also applies the sigmoid that `new_coords` expects before it.

        Args:
            logits: The output of the layer before, without any activation.
        """
        return self.decode(jax.nn.sigmoid(logits) if self.new_coords else logits)

    @property
    def _own_anchors(self) -> np.ndarray:
        return np.array(self.anchors)[list(self.mask)]

    def _by_anchor(self, x: Grid) -> Float[Array, "batch rows columns anchors values"]:
        return x.reshape(*x.shape[:3], len(self.mask), 5 + self.classes)


class YoloTerms(NamedTuple):
    """The weighted parts of the loss, each summed over an image."""

    box: Float[Array, " batch"]
    objectness: Float[Array, " batch"]
    label: Float[Array, " batch"]


@dataclass(frozen=True)
class YoloLoss:
    """The loss of a [yolo] layer. All options but the weights are named as in AlexeyAB's fork.

    A true box is assigned, in the cell of its centre, to the anchor whose shape fits it best. The
    defaults give the gradient of pjreddie's Darknet. Each weight multiplies one whole term, which
    the fork's `iou_normalizer` and `cls_normalizer` do not, so a cfg's values do not carry over.

    Args:
        iou_loss: The box term. `mse` is YOLOv3's, on the encoded box and weighted by 2 - w h. The
            others are 1 - IoU, GIoU (Rezatofighi et al. 2019), DIoU or CIoU (Zheng et al. 2020).
        iou_thresh: A true box is also assigned to each anchor whose shape has a higher IoU with it.
        ignore_thresh: An unassigned prediction with a higher IoU with any true box costs nothing.
        rescore: Whether an assigned prediction's objectness target is its IoU, in place of 1.
        box_weight: The weight of the box term.
        objectness_weight: The weight of the objectness's cross-entropy.
        class_weight: The weight of the classes' cross-entropies.
    """

    iou_loss: BoxLoss = "mse"
    iou_thresh: float = 1.0
    ignore_thresh: float = 0.5
    rescore: bool = False
    box_weight: float = 1.0
    objectness_weight: float = 1.0
    class_weight: float = 1.0

    def __post_init__(self) -> None:
        if self.iou_loss not in (known := get_args(BoxLoss)):
            raise UserError(
                f"YoloLoss: no iou_loss {self.iou_loss}; {suggest(self.iou_loss, known)}"
            )
        FRACTION.check("YoloLoss: ", iou_thresh=self.iou_thresh, ignore_thresh=self.ignore_thresh)
        weights = {name: x for name, x in vars(self).items() if name.endswith("_weight")}
        NON_NEGATIVE.check("YoloLoss: ", **weights)

    def __call__(
        self,
        layer: Yolo,
        logits: Grid,
        boxes: Float[Array, "batch n 4"],
        labels: Int[Array, "batch n"],
    ) -> YoloTerms:
        """The three terms of each image.

        Args:
            layer: The layer that decodes `logits`.
            logits: The output of the layer before it. With `new_coords`, it lacks the sigmoid.
            boxes: The true boxes of each image.
            labels: The class of each true box, or -1 for padding.
        """
        guesses, _ = layer.decode_logits(logits)
        terms = jax.vmap(lambda *arrays: self._of_image(layer, *arrays))
        return terms(layer._by_anchor(logits), guesses, boxes, labels)

    def _of_image(
        self, layer: Yolo, logits: Array, guesses: Array, boxes: Array, labels: Array
    ) -> YoloTerms:
        rows, columns, anchors, _ = logits.shape
        logits, grid = logits.reshape(len(guesses), -1), jnp.array([[columns, rows]])
        is_real = labels >= 0
        boxes = jnp.where(is_real[:, None], boxes, 0.5)  # Padding must give no NaN in the gradient.
        cell = jnp.clip(boxes[:, :2] * grid, 0, grid - 1).astype(int)

        # These have a row for each true box, and a column for each anchor of its cell.
        index = (cell[:, 1:] * columns + cell[:, :1]) * anchors + jnp.arange(anchors)[None]
        assigned = is_real[:, None] & self._fitting_anchors(layer, boxes[:, 2:])
        if self.iou_loss == "mse":
            box = _encoded_error(layer, logits[index], boxes[:, :2] * grid - cell, boxes[:, 2:])
        else:
            box = 1 - overlap(guesses[index], boxes[:, None], self.iou_loss)

        # These have a row for each prediction, which may answer for several true boxes.
        wanted = jnp.zeros((len(guesses), layer.classes), bool)
        wanted = wanted.at[index, labels[:, None]].max(assigned)
        is_object = wanted.any(-1)
        ious = iou(jax.lax.stop_gradient(guesses)[:, None], boxes[None]) * is_real[None]
        counts = is_object | (ious.max(-1) <= self.ignore_thresh)
        target = is_object.astype(float)
        if self.rescore:
            own_ious = ious[index, jnp.arange(len(boxes))[:, None]]
            target = jnp.zeros(len(guesses)).at[index].max(own_ious * assigned)
        return YoloTerms(
            self.box_weight * box.sum(where=assigned),
            self.objectness_weight * cross_entropy(logits[:, 4], target).sum(where=counts),
            self.class_weight * cross_entropy(logits[:, 5:], wanted).sum(-1).sum(where=is_object),
        )

    def _fitting_anchors(self, layer: Yolo, sizes: Array) -> Bool[Array, "boxes anchors"]:
        """The best anchor is sought among those of all layers, and so may not be this layer's."""
        anchors, own = np.array(layer.anchors)[None], np.array(layer.mask)
        common = jnp.minimum(sizes[:, None], anchors).prod(-1)
        fit = common / (sizes.prod(-1, keepdims=True) + anchors.prod(-1) - common)
        return (fit.argmax(-1, keepdims=True) == own[None]) | (fit[:, own] > self.iou_thresh)


def overlap(one: Array, other: Array, kind: BoxLoss) -> Array:
    """The IoU of boxes, less the penalty of `kind`, which has a gradient if they are apart."""
    (a, a_size), (b, b_size) = jnp.split(one, 2, -1), jnp.split(other, 2, -1)
    hull = jnp.maximum(a + a_size / 2, b + b_size / 2) - jnp.minimum(a - a_size / 2, b - b_size / 2)
    plain = iou(one, other)
    if kind == "iou":
        return plain
    if kind == "giou":
        union = (a_size.prod(-1) + b_size.prod(-1)) / (1 + plain)
        return plain - 1 + union / hull.prod(-1)
    nearness = plain - jnp.square(a - b).sum(-1) / jnp.square(hull).sum(-1)
    if kind == "diou":
        return nearness
    first, second = (jnp.arctan2(size[..., 0], size[..., 1] + 1e-9) for size in (a_size, b_size))
    mismatch = jnp.square(2 / np.pi * (first - second))
    return nearness - jnp.square(mismatch) / jnp.maximum(1 - plain + mismatch, 1e-6)


def _encoded_error(layer: Yolo, logits: Array, offsets: Array, sizes: Array) -> Array:
    """The box term of `mse`.

    The centre has a cross-entropy, because its gradient is Darknet's: the sigmoid minus the target.
    """
    centre = cross_entropy(logits[..., :2], (offsets[:, None] - 0.5) / layer.scale_x_y + 0.5)
    ratio = sizes[:, None] / layer._own_anchors[None]
    if layer.new_coords:
        error = jax.nn.sigmoid(logits[..., 2:4]) - jnp.sqrt(ratio) / 2
    else:
        error = logits[..., 2:4] - jnp.log(ratio)
    return (2 - sizes.prod(-1, keepdims=True)) * (centre + jnp.square(error) / 2).sum(-1)
