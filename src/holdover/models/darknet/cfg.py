"""The sections of a cfg file, and the options that each may have."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, NoReturn

from holdover.errors import UserError

Dialect = Literal["pjreddie", "alexeyab"]

MAX_BYTES = 2**20
MAX_SECTIONS = 2000

_UNIT = {"activation": "logistic", "batch_normalize": 0}
# Each supported option, with its default. The default's type is the option's.
_OPTIONS: dict[str, dict[str, Any]] = {
    "net": {"height": 0, "width": 0, "channels": 0, "inputs": 0, "letter_box": 0},
    "convolutional": {"filters": 1, "size": 1, "stride": 1, "pad": 0, "padding": 0, "groups": 1}
    | _UNIT,
    "connected": {"output": 1} | _UNIT,
    "maxpool": {"stride": 1, "size": -1, "padding": -1},
    "avgpool": {},
    "dropout": {},
    "cost": {},
    "route": {"layers": (), "groups": 1, "group_id": 0},
    "shortcut": {"from": (), "activation": "linear", "alpha": 1.0, "beta": 1.0},
    "upsample": {"stride": 2, "scale": 1.0},
    "softmax": {"groups": 1, "temperature": 1.0},
    "activation": {"activation": "linear"},
    "batchnorm": {},
    "gru": {"output": 1, "batch_normalize": 0, "tanh": 0},
    "crnn": {"output_filters": 1, "hidden_filters": 1, "output": 1, "hidden": 1, "pad": 0}
    | {"shortcut": 0}
    | _UNIT,
    "detection": {"classes": 1, "coords": 1, "side": 7, "num": 1, "softmax": 0, "sqrt": 0},
    "yolo": {"classes": 20, "num": 1, "mask": (), "anchors": (), "scale_x_y": 1.0}
    | {"new_coords": 0, "nms_kind": "default", "beta_nms": 0.6},
}
_ALIASES = {"network": "net", "conv": "convolutional", "conn": "connected", "max": "maxpool"}
_ALIASES |= {"avg": "avgpool", "soft": "softmax"}
# Only one of the two programs reads these. The other would ignore them, and compute something else.
_ONLY_IN: dict[Dialect, set[str]] = {
    "pjreddie": {"shortcut.alpha", "shortcut.beta", "gru.tanh"}
    | {"crnn.output_filters", "crnn.hidden_filters"},
    "alexeyab": {"net.letter_box", "route.groups", "route.group_id", "yolo.scale_x_y"}
    | {"yolo.new_coords", "crnn.output", "crnn.hidden"},
}
_FORK_ACTIVATIONS = ("mish", "swish")
# Unsupported options, at the one value at which they change nothing.
_NEUTRAL = dict.fromkeys(("binary", "xnor", "flipped", "antialiasing", "dontload"), "0")
_NEUTRAL |= dict.fromkeys(("dontloadscales", "maxpool_depth", "spatial"), "0")
_NEUTRAL |= {"dilation": "1", "weights_type": "none", "crnn.size": "3", "crnn.stride": "1"}
# These are options in their own right, so they must not be taken for misspellings of ours.
_LOOKALIKES = ("stride_x", "stride_y", "scale_wh")
NO_WORKAROUND = "it changes what the model computes, so this model cannot be imported"
_FOR_TRAINING = re.compile(
    r"learning_rate|stopbackward|onlyforward|smooth|dontsave|dont_update|burnin_update|train_only_bn"
    r"|probability|dropblock\w*|jitter|random|resize|max|max_delta|forced|rescore|focal_loss"
    r"|\w+_(scale|thresh|normalizer)|iou_loss|iou_thresh_kind|label_smooth_eps|objectness_smooth"
    r"|counters_per_class"
)


@dataclass
class CfgSection:
    kind: str
    where: str  # the file
    line: int
    given: dict[str, tuple[str, int]] = field(default_factory=dict)  # key -> (text, line)

    def refuse(self, complaint: str, key: str | None = None) -> NoReturn:
        line = self.given[key][1] if key in self.given else self.line
        raise UserError(f"{self.where}, line {line}: [{self.kind}] {complaint}")

    def options(self, dialect: Dialect) -> dict[str, Any]:
        """Every supported option's value. Refuses any other that would change the result."""
        defaults = _OPTIONS[self.kind]
        for key, (text, _) in self.given.items():
            neutral = _NEUTRAL.get(key, _NEUTRAL.get(f"{self.kind}.{key}"))
            is_idle = (
                self.kind in ("net", "cost") or text == neutral or _FOR_TRAINING.fullmatch(key)
            )
            if key not in defaults and not is_idle:
                is_real = neutral is not None or key in _LOOKALIKES
                hint = NO_WORKAROUND if is_real else _if_misspelt(key, defaults)
                self.refuse(f"{key}={text} is not supported; {hint}", key)
        other: Dialect = "alexeyab" if dialect == "pjreddie" else "pjreddie"
        if foreign := self.needs(other):
            self.refuse(
                f"{foreign}={self.given[foreign][0]} needs --dialect {other}; "
                "choose that only if the weights were trained with that Darknet",
                foreign,
            )
        return {key: self._value(key, default) for key, default in defaults.items()}

    def needs(self, dialect: Dialect) -> str | None:
        """An option, if there is one, that only this dialect honours."""
        for key, default in _OPTIONS[self.kind].items():
            value = self._value(key, default)
            if value != default and f"{self.kind}.{key}" in _ONLY_IN[dialect]:
                return key
            if dialect == "alexeyab" and value in _FORK_ACTIVATIONS:
                return key
        return None

    def _value(self, key: str, default: Any) -> Any:
        if key not in self.given:
            return default
        text = self.given[key][0]
        if isinstance(default, str):
            return text
        if isinstance(default, tuple):
            whole = key != "anchors"
            return tuple(self._number(key, part, whole) for part in text.rstrip(",").split(","))
        return self._number(key, text, whole=isinstance(default, int))

    def _number(self, key: str, text: str, whole: bool) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not abs(value) < 2**31 or (whole and not value.is_integer()):
            self.refuse(f"{key}: '{text}' is not a usable {'whole ' * whole}number", key)
        return int(value) if whole else value


def read_sections(text: str, where: str) -> list[CfgSection]:
    """The first is [net]. As in Darknet, spaces never count, and the first of two keys wins."""
    sections: list[CfgSection] = []
    for number, written in enumerate(re.split(r"\r\n?|\n", text), start=1):
        line = "".join(re.split("[#;]", written)[0].split())
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            kind = _ALIASES.get(line[1:-1], line[1:-1])
            sections.append(section := CfgSection(kind, where, number))
            _check_place(section, len(sections))
        elif sections and key and equals:
            sections[-1].given.setdefault(key, (value, number))
        elif line:
            wanted = "key=value or a [section]" if sections else "[net]"
            raise UserError(f"{where}, line {number}: expected {wanted}, not {line[:40]!r}")
    if sections and sections[-1].kind == "cost":  # It only gives Darknet's training its loss.
        sections.pop()
    if len(sections) < 2:
        raise UserError(f"{where} is no Darknet cfg: it needs [net] and at least one layer")
    return sections


def guess_dialect(sections: list[CfgSection], version: tuple[int, ...]) -> tuple[Dialect, str]:
    """The dialect, and the reason for it."""
    for dialect in _ONLY_IN:
        for section in sections:
            if key := section.needs(dialect):
                text, line = section.given[key]
                return dialect, f"line {line} has {key}={text}"
    written = ".".join(map(str, version))
    if (0, 2, 5) <= version < (1000,):  # pjreddie's Darknet never got past 0.2.0.
        return "alexeyab", f"the fork wrote these weights, of version {written}"
    return "pjreddie", f"nothing in the cfg or in weights of version {written} points to the fork"


def _if_misspelt(key: str, options: Iterable[str]) -> str:
    if not (nearest := get_close_matches(key, options, n=1, cutoff=0.8)):
        return "it may change what the model computes, so this model cannot be imported"
    return (
        f"did you mean {nearest[0]}? Darknet ignores a misspelt option, "
        "so correct it only if the weights were trained with it spelt right"
    )


def _check_place(section: CfgSection, position: int) -> None:
    if section.kind not in _OPTIONS:
        section.refuse(f"is not supported; the layers are {', '.join(list(_OPTIONS)[1:])}")
    if (section.kind == "net") != (position == 1):
        section.refuse("is out of place: [net] comes first, and once")
    if position > MAX_SECTIONS:
        section.refuse(f"is past the limit of {MAX_SECTIONS:,} sections")
