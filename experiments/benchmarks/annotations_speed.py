"""The time and memory of reading 5,000 and 50,000 photos' labels, in each format.

    python experiments/benchmarks/annotations_speed.py [PHOTOS]

Each photo has seven boxes, as COCO's have on average. Every reading has a process of its own, whose
imports are left out of both figures.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness.box_formats import write_coco, write_voc
from harness.commands import measure
from harness.recording import record
from PIL import Image

from holdover.data.boxes import labelled_photos
from holdover.data.masks import masked_photos

PHOTOS, BOXES, CLASSES = 50_000, 7, 80
READINGS = {"yolo": "yolo", "coco": "coco", "voc": "voc", "coco_masks": "coco"}


def write(folder: Path, count: int) -> None:
    rng, yolo = np.random.default_rng(0), folder / "yolo"
    yolo.mkdir(parents=True)
    for number in range(count):
        Image.new("L", (64, 48)).save(yolo / f"{number}.png")
        boxes = np.hstack([rng.uniform(0.2, 0.8, (BOXES, 2)), rng.uniform(0.1, 0.3, (BOXES, 2))])
        rows = np.column_stack([rng.integers(CLASSES, size=BOXES), boxes])
        np.savetxt(yolo / f"{number}.txt", rows, "%g")
    boxed = labelled_photos(yolo)
    write_voc(boxed, folder / "voc")
    write_coco(boxed, folder / "coco")


def peak_mb() -> float:
    """Linux's own figure, since getrusage's is inherited from the process that started this one."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1e3


def read(reading: str, folder: str) -> None:
    before, start = peak_mb(), time.perf_counter()
    (masked_photos if reading == "coco_masks" else labelled_photos)(folder)
    print(json.dumps([time.perf_counter() - start, peak_mb() - before]))


def main(photos: int) -> None:
    figures: dict[str, list[list[float]]] = {reading: [] for reading in READINGS}
    for count in photos // 10, photos:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), count)
            for reading, form in READINGS.items():
                command = sys.executable, __file__, reading, Path(folder, form)
                figures[reading].append(json.loads(measure(*command).out))
    results = {
        reading: {
            name: {
                "tenth": round(small, 2),
                "all": round(large, 2),
                "ratio": round(large / small, 1),
            }
            for name, small, large in zip(("seconds", "mb"), *pair, strict=True)
        }
        for reading, pair in figures.items()
    }
    print(json.dumps(results, indent=2))
    if photos == PHOTOS:
        record("annotations_speed", {"photos": photos, **results})


if __name__ == "__main__":
    if len(sys.argv) == 3:
        read(*sys.argv[1:])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else PHOTOS)
