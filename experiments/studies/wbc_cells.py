"""Copies the white blood cells under names that say which photos show one cell.

    .venv/bin/python experiments/studies/wbc_cells.py IMAGES TABLE.csv OUT

Some cells appear twice, mostly in another crop, which is no copy. An honest score keeps them in one
set: by `data.group=cell` for OUT/labels.csv, or by `'data.group="(cell[0-9]+)"'` for the files.
"""

import argparse
import shutil
from pathlib import Path

from holdover import data

# These pairs of photos seem to show one cell. They are model-labelled.
SAME_CELL = {
    **{75: 19, 82: 21, 89: 26, 86: 30, 73: 51, 91: 54, 92: 56},
    **{90: 60, 72: 70, 84: 71, 139: 112, 171: 166, 169: 167},
}


def cell_of(photo: Path) -> int:
    return SAME_CELL.get(int(photo.stem), int(photo.stem))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="NNN.bmp, each with its mask NNN.png")
    parser.add_argument("table", type=Path, help="the CSV of class labels, 1 to 5")
    parser.add_argument("out", type=Path, help="a new folder")
    arguments = parser.parse_args()
    source = data.table(arguments.images, arguments.table, extension="bmp")
    images, rows = arguments.out / "images", ["image,label,cell"]
    images.mkdir(parents=True)
    for path, label in zip(source.pictures(), source.labels, strict=True):
        cell = cell_of(path)
        for file in path, path.with_suffix(".png"):
            shutil.copyfile(file, images / f"cell{cell:03}_{file.name}")
        rows.append(f"cell{cell:03}_{path.name},{source.classes[label]},{cell}")
    (arguments.out / "labels.csv").write_text("\n".join(rows) + "\n")
    print(f"Wrote {len(source)} photos, their masks and their labels to {arguments.out}.")


if __name__ == "__main__":
    main()
