"""The Flax model of a Darknet cfg."""

from collections.abc import Collection, Mapping
from functools import lru_cache, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from holdover.errors import UserError
from holdover.layers import CRNN, GRU, BatchNorm, Detection, Yolo, activate, max_pool
from holdover.layers.unit import Unit
from holdover.models.darknet.cfg import Dialect, read_sections
from holdover.models.darknet.shapes import Layer, infer_layers

States = Mapping[str, Array]  # of the recurrent layers, by name

_NORMS: dict[Dialect, Any] = {
    "pjreddie": partial(BatchNorm, epsilon=0.0, std_epsilon=1e-6),
    "alexeyab": partial(BatchNorm, epsilon=1e-5),
}
_VECTORS = ("connected", "gru", "softmax", "detection", "avgpool")


class Darknet(nn.Module):
    """Takes [batch, height, width, channels] with pixels from 0 to 1, or [batch, inputs].

    Args:
        layers: As `infer_layers` gives them.
        dialect: Whose Darknet to match.
        dtype: What the layers compute in.
    """

    layers: tuple[Layer, ...]
    dialect: Dialect
    dtype: Any = jnp.float32

    def __call__(self, x: Array) -> Array:
        """The last layer's output. Recurrent layers start from zero."""
        return self.step(x)[0]

    def step(self, x: Array, states: States | None = None) -> tuple[Array, States]:
        """One step in time: the last layer's output, and the states for the next step."""
        outputs, states = self.outputs(x, states)
        return (flat(outputs[-1]) if self.layers[-1].kind in _VECTORS else outputs[-1]), states

    @nn.compact
    def outputs(
        self, x: Array, states: States | None = None, updating: Collection[str] = ()
    ) -> tuple[list[Array], States]:
        """The output of every layer, each as [batch, height, width, channels].

        Args:
            x: A batch of inputs.
            states: Those of the recurrent layers. By default they start from zero.
            updating: The layers whose batch norm uses the batch's statistics, and updates its own.
        """
        shape, states = self.layers[0].shape, dict(states or {})
        if x.shape[1:] != shape and (1, 1, *x.shape[1:]) != shape:
            raise UserError(f"the model takes a batch of {shape}, not {x.shape}")
        outputs = [jnp.asarray(x, self.dtype).reshape(-1, *shape)]
        for layer in self.layers[1:]:
            x = self._run(layer, outputs, states, layer.name in updating)
            outputs.append(x.reshape(-1, *layer.shape))
        return outputs[1:], states

    def boxes(self, x: Array) -> tuple[Float[Array, "batch n 4"], Float[Array, "batch n classes"]]:
        """Every candidate of a detector, as (x, y, w, h) relative to the input, and its scores."""
        outputs = [x, *self.outputs(x)[0]]
        found = []
        for index, layer in enumerate(self.layers):
            if layer.kind == "yolo":
                found.append(self.yolo(layer).decode(outputs[index - 1].astype(jnp.float32)))
            elif layer.kind == "detection":
                boxes, confidence, scores = _detection(layer).decode(flat(outputs[index - 1]))
                found.append((boxes, confidence[..., None] * scores))
        boxes, scores = (jnp.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
        return boxes, scores

    @property
    def nms_power(self) -> float | None:
        """The exponent of DIoU suppression, or None. Darknet takes that of the last [yolo]."""
        powers = [layer.options["nms_power"] for layer in self.layers if layer.kind == "yolo"]
        return powers[-1] if powers else None

    @nn.nowrap
    def yolo(self, layer: Layer) -> Yolo:
        """One of the model's [yolo] layers, with its anchors as fractions of the input."""
        o, (height, width, _) = layer.options, self.layers[0].shape
        anchors = np.reshape(o["anchors"], (-1, 2)) / (width, height)
        pairs = tuple(map(tuple, anchors.tolist()))
        return Yolo(o["classes"], pairs, o["mask"], o["scale_x_y"], bool(o["new_coords"]))

    @nn.nowrap
    def _run(
        self, layer: Layer, outputs: list[Array], states: dict[str, Array], train: bool
    ) -> Array:
        x, o, name = outputs[-1], layer.options, layer.name
        norm = _NORMS[self.dialect] if o.get("batch_normalize") else None
        match layer.kind:
            case "convolutional":
                window = {key: o[key] for key in ("size", "stride", "padding", "groups")}
                return Unit(o["filters"], o["activation"], norm, **window, name=name)(x, train)
            case "connected":
                return Unit(o["output"], o["activation"], norm, name=name)(flat(x), train)
            case "gru":
                gru = GRU(o["output"], bool(o["tanh"]), norm, name=name)
                x, states[name] = gru(flat(x)[:, None], states.get(name))
            case "crnn":
                sizes = o["hidden"], o["output"]
                crnn = CRNN(*sizes, o["activation"], bool(o["shortcut"]), norm, name=name)
                x, states[name] = crnn(x[:, None], states.get(name))
            case "batchnorm":
                return _NORMS[self.dialect](name=name)(x, train)
            case "activation":
                return activate(x, o["activation"])
            case "maxpool":
                padding = (o["padding"] // 2, o["padding"] - o["padding"] // 2)
                return max_pool(x, (o["size"],) * 2, (o["stride"],) * 2, (padding,) * 2)
            case "avgpool":
                return x.mean((1, 2))
            case "route":
                parts = [jnp.split(outputs[i], o["groups"], -1)[o["group_id"]] for i in o["layers"]]
                return jnp.concatenate(parts, -1)
            case "shortcut":
                added = _shortcut(x, outputs[o["from"][0]], o["alpha"], o["beta"])
                return activate(added, o["activation"])
            case "upsample":
                return o["scale"] * x.repeat(o["stride"], 1).repeat(o["stride"], 2)
            case "softmax":
                return jax.nn.softmax(flat(x).reshape(len(x), o["groups"], -1) / o["temperature"])
            case "detection":
                return _detection(layer)(flat(x))
            case "yolo":
                return self.yolo(layer)(x)
        return x  # [dropout] and [cost] pass their input on.


@lru_cache(maxsize=4)
def from_cfg(text: str, dialect: Dialect) -> Darknet:
    """The model of a cfg that a run has stored."""
    return Darknet(infer_layers(read_sections(text, "spec.json"), dialect), dialect)


@partial(jax.jit, static_argnums=0)
def compiled_boxes(model: Darknet, variables: Mapping[str, Any], x: Array) -> Any:
    return model.apply(variables, x, method="boxes")


def flat(x: Float[Array, "batch height width channels"]) -> Float[Array, "batch values"]:
    """Channel by channel, as Darknet lays an image out."""
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1)


def _shortcut(x: Array, other: Array, alpha: float, beta: float) -> Array:
    """Where sizes differ, the larger is strided to the smaller, and only common channels add."""
    height, width, channels = np.minimum(x.shape[1:], other.shape[1:])

    def common(array: Array) -> tuple[slice, ...]:
        step = array.shape[2] // width
        return np.s_[:, : height * step : step, : width * step : step, :channels]

    added = alpha * x[common(x)] + beta * other[common(other)]
    return added if added.shape == x.shape else x.at[common(x)].set(added)


def _detection(layer: Layer) -> Detection:
    return Detection(**{key: value for key, value in layer.options.items() if key != "coords"})
