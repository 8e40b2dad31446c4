"""The network that is fine-tuned: its source's, for another input size and other classes."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from holdover.core.randomness import seed_for
from holdover.core.task import Variables
from holdover.errors import UserError
from holdover.models.darknet.editing import for_fine_tuning
from holdover.models.darknet.network import Darknet, from_cfg
from holdover.models.darknet.shapes import Layer
from holdover.runs.folder import RunFolder
from holdover.tasks.yolo.config import DarknetSection

_FIRST_OBJECTNESS = 0.01  # It starts low, or the loss of empty cells would swamp the first steps.
_FIRST_KERNEL_STD = 0.01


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
