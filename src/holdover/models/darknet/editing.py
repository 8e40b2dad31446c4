"""Changing a cfg for fine-tuning: its input size, classes and anchors."""

from collections.abc import Sequence
from typing import Any

from holdover.models.darknet.cfg import CfgSection, Dialect, read_sections
from holdover.models.darknet.shapes import infer_layers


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
