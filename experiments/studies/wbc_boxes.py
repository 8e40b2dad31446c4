"""Makes a detection set from the white blood cells: photos with Darknet label files.

    .venv/bin/python experiments/studies/wbc_boxes.py IMAGES TABLE.csv OUT
    .venv/bin/holdover train experiment=wbc_detect data.path=OUT 'data.group="(cell[0-9]+)"'

A box is the extent of the cell's mask. The photos are cropped around their cells, where the mean
box would nearly always be right, so each is first scaled and shifted at random.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from wbc_cells import cell_of

from holdover import data

CLASSES = ("neutrophil", "lymphocyte", "monocyte", "eosinophil", "basophil")
SIDE = 160
SCALES = (0.5, 1.3)


def moved(photo: Image.Image, mask: Image.Image) -> tuple[Image.Image, np.ndarray]:
    """The photo on a canvas of its own background colour, and the cell's corners on that."""
    rng = np.random.default_rng(zlib.crc32(photo.tobytes()))  # twins stay twins for the split
    corners = np.reshape(mask.getbbox(), (2, 2))
    scale = min(rng.uniform(*SCALES), SIDE / np.ptp(corners, axis=0).max())
    size = np.floor(np.multiply(photo.size, scale)).astype(int)
    corners = corners * size / photo.size
    offset = np.round(rng.uniform(-corners[0], SIDE - corners[1])).astype(int)
    background = np.median(np.asarray(photo)[np.asarray(mask) == 0], axis=0)
    canvas = Image.new("RGB", (SIDE, SIDE), tuple(background.astype(int)))
    canvas.paste(photo.resize(tuple(size), Image.Resampling.BILINEAR), tuple(offset))
    return canvas, (corners + offset).clip(0, SIDE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="NNN.bmp, each with its mask NNN.png")
    parser.add_argument("table", type=Path, help="the CSV of class labels, 1 to 5")
    parser.add_argument("out", type=Path, help="a new folder")
    arguments = parser.parse_args()
    source, out = data.table(arguments.images, arguments.table, extension="bmp"), arguments.out
    out.mkdir(parents=True)
    (out / "classes.txt").write_text("\n".join(CLASSES) + "\n")
    for path, label in zip(source.pictures(), source.labels, strict=True):
        mask = Image.fromarray(data.open_image(path.with_suffix(".png")).max(-1))
        photo, corners = moved(Image.fromarray(data.open_image(path)), mask)
        box = np.concatenate([corners.mean(0), np.ptp(corners, axis=0)]) / SIDE
        name = f"cell{cell_of(path):03}_{path.stem}"
        photo.save(out / f"{name}.png")
        line = f"{int(source.classes[label]) - 1} {' '.join(f'{value:.5f}' for value in box)}\n"
        (out / f"{name}.txt").write_text(line)
    print(f"Wrote {len(source)} photos and their labels to {out}.")


if __name__ == "__main__":
    main()
