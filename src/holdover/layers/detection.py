"""The detection layer of YOLOv1 (Redmon et al. 2016), and its loss.

A box is (x, y, w, h): its centre and size, as fractions of the image's width and height.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from holdover.core.ranges import COUNT, NON_NEGATIVE

Outputs = Float[Array, "batch size"]


@dataclass(frozen=True)
class Detection:
    """Decodes YOLOv1's grid of boxes, and gives its loss. It has no weights.

    Its input holds all class scores, then all confidences, then all boxes.

    Args:
        classes: The number of classes.
        side: The image is cut into side x side cells, each of which predicts one object at most.
        num: The number of boxes that each cell predicts.
        softmax: Whether each cell's class scores pass through a softmax.
        sqrt: Whether the square roots of w and h are regressed, in place of w and h.
        rescore: Whether the confidence target of a responsible box is its IoU, in place of 1.
        object_scale: The loss weight of a responsible box's confidence.
        noobject_scale: The loss weight of the other boxes' confidence.
        class_scale: The loss weight of the class scores.
        coord_scale: The loss weight of a responsible box's coordinates.
    """

    classes: int
    side: int = 7
    num: int = 2
    softmax: bool = False
    sqrt: bool = True
    rescore: bool = True
    object_scale: float = 1.0
    noobject_scale: float = 0.5
    class_scale: float = 1.0
    coord_scale: float = 5.0

    def __post_init__(self) -> None:
        COUNT.check("Detection: ", classes=self.classes, side=self.side, num=self.num)
        scales = {name: value for name, value in vars(self).items() if name.endswith("_scale")}
        NON_NEGATIVE.check("Detection: ", **scales)

    @property
    def size(self) -> int:
        """The number of inputs for one image."""
        return self.side**2 * (self.classes + 5 * self.num)

    def __call__(self, x: Outputs) -> Outputs:
        """The layer's own output: `x`, after the softmax if there is one.

        Args:
            x: The output of the layer before, of shape (batch, size).
        """
        return jnp.concatenate([part.reshape(len(x), -1) for part in self._split(x)], axis=1)

    def decode(
        self, x: Outputs
    ) -> tuple[Float[Array, "batch boxes 4"], Float[Array, "batch boxes"], Array]:
        """Every box, its confidence, and its cell's score for each class.

        Args:
            x: The output of the layer before, of shape (batch, size).
        """
        scores, confidence, coded = self._split(x)
        boxes = self._boxes(coded).reshape(len(x), -1, 4)
        return boxes, confidence.reshape(len(x), -1), scores.repeat(self.num, axis=1)

    def loss(
        self, x: Outputs, boxes: Float[Array, "batch n 4"], labels: Int[Array, "batch n"]
    ) -> Float[Array, " batch"]:
        """Half the sum of scale * error^2, for each image.

        Args:
            x: The output of the layer before, of shape (batch, size).
            boxes: The true boxes of each image.
            labels: The class of each true box, or -1 for padding.
        """
        scores, confidence, coded = self._split(x)
        present, truth, label = self._by_cell(boxes, labels)
        predicted = jax.lax.stop_gradient(self._boxes(coded))
        overlap = iou(predicted, truth)
        distance = jnp.square(predicted - truth).sum(-1)
        best = jnp.where(overlap.max(-1) > 0, overlap.argmax(-1), distance.argmin(-1))
        responsible = present * jax.nn.one_hot(best, self.num)
        target = jax.lax.stop_gradient(overlap) if self.rescore else 1
        by_box = responsible * (
            self.object_scale * jnp.square(confidence - target)
            + self.coord_scale * jnp.square(coded - self._coded(truth)).sum(-1)
        ) + (1 - responsible) * self.noobject_scale * jnp.square(confidence)
        by_class = present * jnp.square(scores - jax.nn.one_hot(label, self.classes))
        return (by_box.sum((1, 2)) + self.class_scale * by_class.sum((1, 2))) / 2

    def _split(self, x: Outputs) -> tuple[Array, Array, Array]:
        cells = self.side**2
        ends = [cells * self.classes, cells * (self.classes + self.num)]
        scores, confidence, coded = (p.reshape(len(x), cells, -1) for p in jnp.split(x, ends, 1))
        scores = jax.nn.softmax(scores) if self.softmax else scores
        return scores, confidence, coded.reshape(len(x), cells, self.num, 4)

    def _corners(self) -> Float[Array, "1 cells 1 2"]:
        rows, columns = jnp.divmod(jnp.arange(self.side**2), self.side)
        return jnp.stack([columns, rows], -1)[None, :, None].astype(float)

    def _boxes(self, coded: Array) -> Array:
        centre, size = (coded[..., :2] + self._corners()) / self.side, coded[..., 2:]
        return jnp.concatenate([centre, jnp.square(size) if self.sqrt else size], -1)

    def _coded(self, boxes: Array) -> Array:
        offset, size = boxes[..., :2] * self.side - self._corners(), boxes[..., 2:]
        return jnp.concatenate([offset, jnp.sqrt(size) if self.sqrt else size], -1)

    def _by_cell(self, boxes: Array, labels: Array) -> tuple[Array, Array, Array]:
        """Whether each cell holds an object's centre, and the first such box and label."""
        place = jnp.clip(boxes[..., :2] * self.side, 0, self.side - 1).astype(int)
        cell = jnp.where(labels >= 0, place[..., 1] * self.side + place[..., 0], -1)
        holds = cell[:, None] == jnp.arange(self.side**2)[None, :, None]
        first, present = holds.argmax(-1), holds.any(-1, keepdims=True)
        truth = jnp.where(present, jnp.take_along_axis(boxes, first[..., None], 1), 1)
        return present.astype(float), truth[:, :, None], jnp.take_along_axis(labels, first, 1)


def iou(one: Float[Array, "*shape 4"], other: Float[Array, "*shape 4"]) -> Float[Array, " *shape"]:
    (a, a_size), (b, b_size) = jnp.split(one, 2, -1), jnp.split(other, 2, -1)
    high = jnp.minimum(a + a_size / 2, b + b_size / 2)
    low = jnp.maximum(a - a_size / 2, b - b_size / 2)
    overlap = jnp.maximum(high - low, 0).prod(-1)
    return overlap / jnp.maximum(a_size.prod(-1) + b_size.prod(-1) - overlap, 1e-12)
