"""Classify images or find objects in them, with the run's own preprocessing and class names."""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from holdover.cli.arguments import add_run
from holdover.errors import UserError
from holdover.report.tables import table

Found = tuple[list[dict[str, Any]], str]  # as JSON, and as a table

_READ_AT_ONCE = 2048


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("images", metavar="IMAGE_OR_FOLDER", nargs="+")
    parser.add_argument(
        "--json", action="store_true", help="print a JSON list, with an object an image"
    )
    parser.add_argument("--draw", metavar="DIR", help="write each photo with a detector's boxes")
    parser.add_argument(
        "--threshold", type=float, metavar="P", help="a box's least score (default: 0.25)"
    )


def run(arguments: argparse.Namespace) -> None:
    from holdover.api.loading import load
    from holdover.data import find_images
    from holdover.tasks.vision.detector_run import DetectorRun

    loaded = load(arguments.run, checkpoint=arguments.checkpoint, trust=arguments.trust)
    if not hasattr(loaded, "predict"):
        raise UserError(
            f"{arguments.run} is not an image classifier or detector; try `holdover eval`"
        )
    paths = find_images(arguments.images)
    if isinstance(loaded, DetectorRun):
        objects, text = _detect(loaded, paths, arguments.threshold, arguments.draw)
    elif arguments.draw or arguments.threshold is not None:
        raise UserError(f"--draw and --threshold are for detectors, and {arguments.run} classifies")
    else:
        objects, text = _classify(loaded, paths)
    print(json.dumps(objects) if arguments.json else text)


def _classify(loaded: Any, paths: Sequence[Path]) -> Found:
    pieces = (paths[i : i + _READ_AT_ONCE] for i in range(0, len(paths), _READ_AT_ONCE))
    rows, classes = (row for piece in pieces for row in loaded.predict(piece)), loaded.classes
    objects = [
        {
            "path": str(path),
            "label": classes[row.argmax()],
            "probabilities": dict(zip(classes, row.tolist(), strict=True)),
        }
        for path, row in zip(paths, rows, strict=True)
    ]
    lines = [(o["path"], o["label"], f"{o['probabilities'][o['label']]:.3f}") for o in objects]
    return objects, table(lines, "<<>")


def _detect(loaded: Any, paths: Sequence[Path], threshold: float | None, draw: str | None) -> Found:
    from holdover.data import open_image
    from holdover.data.fitting import as_rgb
    from holdover.report.boxes import drawn
    from holdover.report.pictures import is_ours, save_picture

    pictures = []
    if draw:  # its folder may lie among the photos, with the pictures of an earlier call
        folder = Path(draw).expanduser()
        is_inside = (path.resolve().is_relative_to(folder.resolve()) for path in paths)
        paths = [
            p for p, inside in zip(paths, is_inside, strict=True) if not (inside and is_ours(p))
        ] or paths
        pictures = _picture_paths(paths, folder)
    found = loaded.predict(paths, **({} if threshold is None else {"threshold": threshold}))
    for path, boxes, picture in zip(paths, found, pictures, strict=False):
        save_picture(drawn(as_rgb(open_image(path)), boxes, loaded.classes), picture)
    objects: list[dict[str, Any]] = []
    lines: list[Sequence[object]] = []
    for path, boxes in zip(paths, found, strict=True):
        objects.append({"path": str(path), "boxes": [box._asdict() for box in boxes]})
        rows = [(path, b.label, f"{b.score:.3f}", *map(round, b.xyxy)) for b in boxes]
        lines += rows or [(path, "(nothing)", *[""] * 5)]
    return objects, table([("image", "label", "score", "x1", "y1", "x2", "y2"), *lines], "<<>>>>>")


def _picture_paths(paths: Sequence[Path], folder: Path) -> list[Path]:
    """The photos' own names and subfolders, so that no two pictures share one."""
    from holdover.report.pictures import check_writable, is_ours

    photos = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keeps links' names)
    top = os.path.commonpath([photo.parent for photo in photos])
    pictures = [folder / photo.relative_to(top).with_suffix(".png") for photo in photos]
    if len(set(pictures)) < len(set(photos)):
        pictures = [folder / f"{photo.relative_to(top)}.png" for photo in photos]
    for picture in pictures:
        if picture.exists() and not is_ours(picture):
            raise UserError(f"--draw: it would replace {picture}; choose another folder")
    check_writable(pictures[0], "--draw")
    return pictures
