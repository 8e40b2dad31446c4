"""From a cfg's sections to layers whose shapes and weights are known. It allocates nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from flax.core import FrozenDict

from holdover.layers.unit import ACTIVATIONS
from holdover.models.darknet.cfg import NO_WORKAROUND, CfgSection, Dialect, read_sections

Shape = tuple[int, int, int]  # height, width, channels; a vector is 1 x 1 x n

MAX_WEIGHTS = 2**29
MAX_VALUES = 2**30  # All layers together may compute this many values for one image.

_FROM_ONE = ("filters", "size", "stride", "groups", "output", "hidden", "classes", "side", "num")
_UNSUPPORTED_ACTIVATIONS = ("gelu", "hard_mish", "normalize_channels", "relu6", "revleaky")
_NMS_POWERS = {"default": None, "greedynms": 0.6}


@dataclass(frozen=True)
class Stored:
    """The weights of one convolution, connected layer or batch norm, as the file has them."""

    path: tuple[str, ...]  # below the layer's name
    outputs: int
    kernel: tuple[int, ...]  # (inputs,), (inputs of a group, size, size), or () for a batch norm
    has_bias: bool = True
    has_norm: bool = False

    @property
    def count(self) -> int:
        kernel = math.prod(self.kernel) if self.kernel else 0
        return self.outputs * (kernel + self.has_bias + 3 * self.has_norm)


@dataclass(frozen=True)
class Layer:
    kind: str
    name: str
    line: int
    options: FrozenDict
    shape: Shape
    stored: tuple[Stored, ...] = ()


def infer_layers(sections: Sequence[CfgSection], dialect: Dialect) -> tuple[Layer, ...]:
    """One for each section. The first stands for [net], and has the input's shape."""
    layers: list[Layer] = []
    weights = values = 0
    for index, section in enumerate(sections, start=-1):
        options = _checked(section, section.options(dialect))
        rules = _ShapeRules(section, options, [layer.shape for layer in layers], dialect)
        shape = getattr(rules, section.kind)()
        if min(shape) < 1:
            section.refuse(f"would make an output of {_spelt(shape)}; is its input too small?")
        weights += sum(stored.count for stored in rules.stored)
        values += math.prod(shape) + rules.scratch
        if weights > MAX_WEIGHTS or values > MAX_VALUES:
            section.refuse(
                f"takes the model past the limit of {MAX_WEIGHTS:,} weights, "
                f"or of {MAX_VALUES:,} values for one image"
            )
        name, stored = f"{section.kind}{index}", tuple(rules.stored)
        layers.append(Layer(section.kind, name, section.line, FrozenDict(options), shape, stored))
    heads = [(s, n) for s, n in zip(sections, layers, strict=True) if "classes" in n.options]
    for section, layer in heads:
        first = heads[0][1]
        if (layer.kind, layer.options["classes"]) != (first.kind, first.options["classes"]):
            section.refuse(f"does not agree with the classes of line {first.line}", "classes")
    return tuple(layers)


def _checked(section: CfgSection, options: dict[str, Any]) -> dict[str, Any]:
    for key in options.keys() & section.given.keys():
        value, least = options[key], int(key.removesuffix("_filters") in _FROM_ONE)
        if key == "activation" and value not in ACTIVATIONS:
            section.refuse(f"activation={value} is not supported; {_activation_hint(value)}", key)
        if isinstance(value, int) and value < least:
            section.refuse(f"{key} must be {least} or more, not {value}", key)
    return options


def _activation_hint(name: str) -> str:
    nearest = get_close_matches(name, ACTIVATIONS, n=1)
    if name.startswith(_UNSUPPORTED_ACTIVATIONS) or not nearest:
        return NO_WORKAROUND
    return (
        f"did you mean {nearest[0]}? Darknet takes an unknown name for relu, "
        "so write the one that the weights were trained with"
    )


def _spelt(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


class _ShapeRules:
    """A method for each kind of section. It settles `options`, and gives the output's shape."""

    def __init__(
        self, section: CfgSection, options: dict[str, Any], shapes: list[Shape], dialect: Dialect
    ) -> None:
        self.refuse, self.options, self.shapes = section.refuse, options, shapes
        self.is_fork, self.given = dialect == "alexeyab", shapes[-1] if shapes else (0, 0, 0)
        self.stored: list[Stored] = []
        self.scratch = 0

    def net(self) -> Shape:
        o = self.options
        if o["height"] and o["width"] and o["channels"]:
            return o["height"], o["width"], o["channels"]
        if not o["inputs"]:
            self.refuse("needs height, width and channels, or else inputs")
        return 1, 1, o["inputs"]

    def convolutional(self) -> Shape:
        o, channels = self.options, self.given[2]
        o["padding"] = o["size"] // 2 if o["pad"] else o["padding"]
        if channels % o["groups"] or o["filters"] % o["groups"]:
            self.refuse(f"groups must divide filters and the {channels} input channels", "groups")
        self._store((), o["filters"], channels // o["groups"], o["size"], o["size"])
        return *self._windows(2 * o["padding"]), o["filters"]

    def connected(self) -> Shape:
        self._store((), self.options["output"], math.prod(self.given))
        return 1, 1, self.options["output"]

    def maxpool(self) -> Shape:
        o = self.options
        o["size"] = o["stride"] if o["size"] < 0 else o["size"]
        o["padding"] = o["size"] - 1 if o["padding"] < 0 else o["padding"]
        if (o["padding"] + 1) // 2 >= o["size"]:
            self.refuse("windows that hold nothing but padding are not supported", "padding")
        return *self._windows(o["padding"]), self.given[2]

    def avgpool(self) -> Shape:
        return 1, 1, self.given[2]

    def activation(self) -> Shape:
        return self.given

    dropout = cost = activation

    def batchnorm(self) -> Shape:
        self.stored.append(Stored((), self.given[2], (), has_bias=self.is_fork, has_norm=True))
        return self.given

    def route(self) -> Shape:
        o, shapes = self.options, self._sources("layers")
        if len({shape[:2] for shape in shapes}) > 1:
            self.refuse(f"cannot join {' and '.join(map(_spelt, shapes))}", "layers")
        if o["group_id"] >= o["groups"] or any(shape[2] % o["groups"] for shape in shapes):
            self.refuse("groups must divide the channels, and exceed group_id", "groups")
        return *shapes[0][:2], sum(shape[2] for shape in shapes) // o["groups"]

    def shortcut(self) -> Shape:
        (height, width, _), (other, *more) = self.given, self._sources("from")
        alike = (other[0] // height, height // other[0]) == (other[1] // width, width // other[1])
        if more or not alike or (self.is_fork and other[:2] != (height, width)):
            shapes = " and ".join(map(_spelt, [other, *more]))
            self.refuse(f"adding {shapes} to {_spelt(self.given)} is not supported", "from")
        return self.given

    def upsample(self) -> Shape:
        (height, width, channels), stride = self.given, self.options["stride"]
        return height * stride, width * stride, channels

    def softmax(self) -> Shape:
        if math.prod(self.given) % self.options["groups"] or self.options["temperature"] <= 0:
            self.refuse("groups must divide its inputs, and temperature be above 0")
        return 1, 1, math.prod(self.given)

    def gru(self) -> Shape:
        size = self.options["output"]
        inputs = {"state": size, "input": math.prod(self.given)}
        for source in ("input", "state") if self.is_fork else ("state", "input"):
            for gate in "zrh":
                self._store((f"{source}_{gate}",), size, inputs[source])
        return 1, 1, size

    def crnn(self) -> Shape:
        o = self.options
        if not self.is_fork:
            o["hidden"], o["output"] = o["hidden_filters"], o["output_filters"]
        elif not o["pad"]:
            self.refuse(f"pad=0 is not supported; {NO_WORKAROUND}", "pad")
        self._store(("input",), o["hidden"], self.given[2], 3, 3)
        self._store(("state",), o["hidden"], o["hidden"], 3, 3)
        self._store(("output",), o["output"], o["hidden"], 3, 3)
        self.scratch = math.prod(self.given[:2]) * o["hidden"]
        return *self.given[:2], o["output"]

    def detection(self) -> Shape:
        o = self.options
        if o["coords"] != 4:
            self.refuse(f"coords={o['coords']} is not supported; {NO_WORKAROUND}", "coords")
        if (wanted := o["side"] ** 2 * (o["classes"] + 5 * o["num"])) != math.prod(self.given):
            self.refuse(f"needs {wanted} inputs, and gets {math.prod(self.given)}")
        return 1, 1, wanted

    def yolo(self) -> Shape:
        o = self.options
        if len(o["anchors"]) != 2 * o["num"]:
            self.refuse(f"needs a pair of anchors for each of num={o['num']}", "anchors")
        o["mask"] = o["mask"] or tuple(range(o["num"]))
        if not all(0 <= index < o["num"] for index in o["mask"]):
            self.refuse(f"mask must count anchors from 0 to {o['num'] - 1}", "mask")
        if (wanted := len(o["mask"]) * (5 + o["classes"])) != self.given[2]:
            self.refuse(f"needs filters={wanted} in the layer before it, not {self.given[2]}")
        powers = _NMS_POWERS | {"diounms": o["beta_nms"]}
        if self.is_fork and o["nms_kind"] not in powers:
            self.refuse(f"nms_kind={o['nms_kind']} is not supported; {NO_WORKAROUND}", "nms_kind")
        o["nms_power"] = powers[o["nms_kind"]] if self.is_fork else None
        return self.given

    def _store(self, path: tuple[str, ...], outputs: int, *kernel: int) -> None:
        has_norm = bool(self.options["batch_normalize"])
        self.stored.append(Stored(path, outputs, kernel, has_norm=has_norm))

    def _windows(self, padding: int) -> tuple[int, int]:
        (height, width, channels), o = self.given, self.options
        self.scratch = (height + padding) * (width + padding) * channels
        rows, columns = ((n + padding - o["size"]) // o["stride"] + 1 for n in (height, width))
        return rows, columns

    def _sources(self, key: str) -> list[Shape]:
        """Turns the layers that `key` names into indices of `shapes`, where the input is 0."""
        count = len(self.shapes)
        indices = tuple(count + n if n < 0 else n + 1 for n in self.options[key])
        if not indices or not all(0 < index < count for index in indices):
            self.refuse(f"{key} must name layers before this one, which is {count - 1}", key)
        self.options[key] = indices
        return [self.shapes[index] for index in indices]


def for_fine_tuning(
    text: str,
    dialect: Dialect,
    size: tuple[int, int],
    classes: int,
    anchors: Sequence[Sequence[float]] | None,
) -> str:
    """The cfg with another input size and number of classes.

    Args:
        text: A cfg in which a convolution feeds each [yolo].
        dialect: Whose Darknet it is for.
        size: The new height and width.
        classes: The new number of classes.
        anchors: A width and height in pixels for each of the cfg's anchors, or None to keep them.
    """
    sections = read_sections(text, "the source's cfg")
    layers = infer_layers(sections, dialect)
    _set(sections[0], height=size[0], width=size[1])
    for before, section, layer in zip(sections, sections[1:], layers[1:], strict=False):
        if layer.kind == "yolo":
            _set(before, filters=len(layer.options["mask"]) * (5 + classes))
            _set(section, classes=classes)
            if anchors is not None:
                _set(section, anchors=",".join(str(side) for pair in anchors for side in pair))
    return "\n".join(map(_written, sections))


def _written(section: CfgSection) -> str:
    options = "".join(f"{key}={text}\n" for key, (text, _) in section.given.items())
    return f"[{section.kind}]\n{options}"


def _set(section: CfgSection, **options: Any) -> None:
    section.given |= {key: (str(value), section.line) for key, value in options.items()}
