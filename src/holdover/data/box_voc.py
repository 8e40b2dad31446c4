"""PASCAL VOC's XML: one file for each photo, beside it or in Annotations/."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from holdover.data.box_annotations import (
    Annotated,
    Annotation,
    Object,
    PhotoFinder,
    class_name,
    turned,
    within_limit,
)
from holdover.data.files import refuse, some
from holdover.errors import UserError
from holdover.formats.numbers import numbers_in
from holdover.formats.text import natural, read_text

log = logging.getLogger(__name__)

_MOST_MEGABYTES = 20  # That is room for 50,000 boxes in one photo.
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.-]+)""", re.IGNORECASE)


def read_voc(files: Mapping[str, Path], photos: Mapping[str, Path]) -> Annotated:
    """A file belongs to the photo of its own name, or else to the one that its <filename> names."""
    finder, faults, unused = PhotoFinder(photos), [], []
    annotations: dict[str, Annotation] = {}
    for file_name, file in files.items():
        try:
            root = _parsed(file)
            name = finder.find(file_name[: -len(".xml")], file_name)
            name = name or finder.find(root.findtext("filename", ""), file_name)
            if name is None or root.tag != "annotation":
                unused.append(file_name)
            elif name in annotations:
                raise UserError(f"{file} and {annotations[name].where} both label {name}")
            else:
                annotations[name] = _annotation(root, file)
        except UserError as error:
            faults.append(str(error))
    refuse(faults)
    if not annotations:
        raise UserError(
            f"data.path: none of {some(unused, 3)} is VOC's <annotation> of a photo; "
            "export the boxes as YOLO, COCO or PASCAL VOC, with their photos"
        )
    if unused:
        log.warning(f"these are not VOC's <annotation> of a photo, and go unused: {some(unused)}")
    labels = {own.label for annotation in annotations.values() for own in annotation.objects}
    return Annotated(dict(photos), annotations, tuple(sorted(sorted(labels), key=natural)), {})


def _parsed(file: Path) -> ElementTree.Element:
    text = _text_of(within_limit(file, _MOST_MEGABYTES)).strip()
    if "<!ENTITY" in text:  # A few lines of these can stand for gigabytes, or for another file.
        raise UserError(f"{file} defines XML entities, of which the limit is none")
    try:
        return ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"{file} is not valid XML: {error}") from None


def _text_of(file: Path) -> str:
    """The text in the encoding that the file declares, unless an editor has made it UTF-8."""
    raw = b""
    with suppress(OSError):  # read_text says what is wrong.
        raw = file.read_bytes()
    declared = _DECLARED.match(raw)
    if not declared:
        return read_text(file)
    for encoding in declared[1].decode(), "utf-8":
        with suppress(LookupError, ValueError):
            return raw.decode(encoding)
    raise UserError(f"{file} is not in {declared[1].decode()}, as it says; save it in UTF-8")


def _annotation(root: ElementTree.Element, file: Path) -> Annotation:
    try:
        size = _number(root, "size/width", 0), _number(root, "size/height", 0)
        objects = [*root.iterfind("object"), *root.iterfind("objects/object")]
        return Annotation(str(file), size, list(map(_object, objects)))
    except UserError as error:
        raise UserError(f"{file}: {error}") from None


def _object(element: ElementTree.Element) -> Object:
    label = class_name(element.findtext("name", ""))
    if not label:
        raise UserError("an <object> has no <name>")
    sides = ("xmin", "ymin", "xmax", "ymax")
    left, top, right, bottom = (_number(element, f"bndbox/{side}") for side in sides)
    degrees = _number(element, "attributes/attribute[name='rotation']/value", 0)
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Object(label, turned((left, top, right, bottom), degrees), is_difficult=is_difficult)


def _number(element: ElementTree.Element, path: str, default: float | None = None) -> float:
    text = element.findtext(path, "").strip()
    if not text and default is not None:
        return default
    try:
        (number,) = numbers_in(text)
    except ValueError:
        raise UserError(f"<{path}> must be a number, not {text[:20]!r}") from None
    return number
