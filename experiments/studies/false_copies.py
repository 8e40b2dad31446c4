"""How many different pictures are taken for copies, and how many true copies are found.

    .venv/bin/python experiments/studies/false_copies.py MNIST FASHION WBC BCCD SHEET.png

Each pair that was joined, though its pixels differ, is drawn on the sheet to be looked at. The
published sets are searched here as a user's own folder would be.
"""

import argparse
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness.recording import record
from PIL import Image

from holdover import data
from holdover.data.copies import copies, identical, identities_of
from holdover.data.source import Source

COPIED, TILE, COLUMNS = 60, 84, 12  # pictures for each change; pixels; pictures in a row


def encoded(image: Image.Image, kind: str, **options: Any) -> Image.Image:
    image.save(file := io.BytesIO(), kind, **options)
    return Image.open(file)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "jpeg_75": lambda image: encoded(image, "JPEG", quality=75),
    "jpeg_50": lambda image: encoded(image, "JPEG", quality=50),
    "webp": lambda image: encoded(image, "WEBP"),
    "doubled": lambda image: image.resize((image.width * 2, image.height * 2)),
    "halved": lambda image: image.resize((image.width // 2, image.height // 2)),
}


def images_of(source: Source) -> list[Image.Image]:
    return [Image.fromarray(p[..., 0]) for block in source.pictures() for p in block]


def identities(images: list[Image.Image]) -> np.ndarray:
    return np.concatenate([identities_of(np.atleast_3d(image)[None], 255) for image in images])


def study(images: list[Image.Image]) -> tuple[dict[str, Any], list[Image.Image]]:
    """The figures, and the joined pictures in pairs."""
    own = identities(images)
    rows = np.unique(identical(own), return_index=True)[1]
    _, firsts, inverse = np.unique(copies(own)[rows], return_index=True, return_inverse=True)
    pairs = [(a, b) for a, b in zip(rows[firsts[inverse]], rows, strict=True) if a != b]
    found = {}
    for name, change in CHANGES.items():
        numbers = copies(np.concatenate([own, identities(list(map(change, images[:COPIED])))]))
        found[name] = round(float(np.mean(numbers[:COPIED] == numbers[-COPIED:])), 3)
    figures = {"pictures": len(images), "identical": len(images) - len(rows), "joined": len(pairs)}
    return figures | {"found": found}, [images[row] for pair in pairs for row in pair]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "mnist", "fashion", "wbc", "bccd", "sheet":
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    sets = {
        "digits": images_of(data.digits()),
        "mnist": images_of(data.mnist(arguments.mnist)),
        "fashion_mnist": images_of(data.fashion_mnist(arguments.fashion)),
        "wbc": list(map(Image.open, sorted(arguments.wbc.rglob("*.bmp")))),
        "bccd": list(map(Image.open, sorted(arguments.bccd.rglob("*.jpg")))),
    }
    results, joined = {}, []
    for name, images in sets.items():
        results[name], pairs = study(images)
        joined += pairs
    sheet = Image.new("RGB", (COLUMNS * TILE, (len(joined) // COLUMNS + 1) * TILE), "white")
    for number, image in enumerate(joined):
        row, column = divmod(number, COLUMNS)
        sheet.paste(image.resize((TILE - 2, TILE - 2)), (column * TILE, row * TILE))
    sheet.save(arguments.sheet)
    print(json.dumps(results, indent=2))
    record("false_copies", results)


if __name__ == "__main__":
    main()
