"""`yolo_finetune` from Yolo-Fastest on BCCD: its test scores, time and memory, and one picture.

    .venv/bin/python experiments/studies/yolo_bccd.py CFG WEIGHTS BCCD NEW_FOLDER

The recipe was chosen on the validation photos. The picture is of the first test photo that holds
every class.
"""

import argparse
import json
import resource
from pathlib import Path

from harness.commands import HOLDOVER, measure
from harness.recording import picture, record
from PIL import Image

from holdover.data.boxes import labelled_photos
from holdover.data.source import TEST


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def draw_example(run: Path, data: Path) -> None:
    source, boxes, _ = labelled_photos(data)
    tested = (
        name for name, split in zip(source.names, source.splits, strict=True) if split == TEST
    )
    photo = data / next(
        name for name in tested if len(set(boxes[name][:, 0])) == len(source.classes)
    )
    measure(HOLDOVER, "predict", run, photo, "--draw", run.with_name("boxes"))
    drawn = Image.open(run.with_name("boxes") / f"{photo.stem}.png")
    drawn.quantize(128, Image.Quantize.MAXCOVERAGE).save(picture("yolo_bccd"), optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cfg", "weights", "data", "folder"):
        parser.add_argument(name, type=Path)
    cfg, weights, data, folder = vars(parser.parse_args()).values()
    source, run = folder / "imported", folder / "run"
    measure(HOLDOVER, "import-darknet", cfg, weights, "--out", source)
    settings = (f"init_from={source}", f"data.path={data}", f"run_dir={run}")
    before = cpu_seconds()
    training = measure(HOLDOVER, "train", "experiment=yolo_finetune", *settings)
    results = {
        "seconds": training.seconds,
        "cpu_seconds": round(cpu_seconds() - before),
        "peak_mb": training.peak_mb,
    }
    for split in "val", "test":
        scores = json.loads(measure(HOLDOVER, "eval", run, f"eval.split={split}", "--json").out)
        results[split] = {key: scores[key] for key in ("images", "map50", "map", "classes")}
    print(json.dumps(results, indent=2))
    record("yolo_bccd", results)
    draw_example(run, data)


if __name__ == "__main__":
    main()
