"""The time to find the copies among 10,000 and 100,000 images, beside that of decoding them.

    .venv/bin/python experiments/benchmarks/finding_copies.py [FEWER_IMAGES]

Finding them is sketching each picture, which happens while it is decoded, and then the search. The
sketching is timed by itself, and taken off the time of decoding. Every tenth image is a copy.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness.recording import record
from PIL import Image

from holdover import data
from holdover.data.cache import decode
from holdover.data.copies import copies, sketches_of

SIDE, REPEATS = 128, 3


def seconds(work: Callable[[], Any], repeats: int = REPEATS) -> float:
    """The least processor time, since decoding runs on several threads and the search on one."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def paint(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        if number % 10 != 9:
            image = Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).resize(
                (SIDE, SIDE)
            )
        image.save(folder / f"{number}.jpg", quality=60 if number % 10 == 9 else 90)


def measure(folder: Path, count: int) -> dict[str, Any]:
    paint(folder, count)
    source, size = data.folder(folder, labelled=False), data.Preprocessing(32, 32, 3)
    whole = seconds(lambda: decode(source, lambda survey: size), repeats=1)
    identities = decode(source, lambda survey: size).identities
    sketching = 0.0
    for path in source.pictures():
        block = data.open_image(path)[None]
        start = time.process_time()
        sketches_of(block)
        sketching += time.process_time() - start
    searching = seconds(lambda: copies(identities))
    return {
        "images": count,
        "copies_found": count - len(set(copies(identities))),
        "decoding": round(whole - sketching, 3),
        "sketching": round(sketching, 3),
        "searching": round(searching, 3),
        "finding_over_decoding": round((sketching + searching) / (whole - sketching), 3),
    }


def main(fewer: str = "10000") -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOLDOVER_CACHE"] = str(Path(folder, "cache"))
        few, many = (measure(Path(folder, str(n)), n) for n in (int(fewer), 10 * int(fewer)))
    growth = (many["sketching"] + many["searching"]) / (few["sketching"] + few["searching"])
    results = {"sizes": [few, many], "growth": round(growth, 2)}
    print(json.dumps(results, indent=2))
    record("finding_copies", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
