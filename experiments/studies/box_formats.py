"""BCCD as YOLO's files, COCO's JSON and VOC's XML: one model's mAP on each, and pycocotools'.

    .venv/bin/python experiments/studies/box_formats.py CFG WEIGHTS BCCD NEW_FOLDER

The model is Yolo-Fastest, fine-tuned briefly on the COCO copy. The scores are of the test photos.
"""

import argparse
import json
from pathlib import Path

from harness.box_formats import by_pycocotools, write_coco, write_voc
from harness.commands import HOLDOVER, measure
from harness.recording import record

from holdover.data.boxes import labelled_photos

EPOCHS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cfg", "weights", "data", "folder"):
        parser.add_argument(name, type=Path)
    cfg, weights, data, folder = vars(parser.parse_args()).values()
    source, run, coco, voc = (folder / name for name in ("imported", "run", "coco", "voc"))
    boxed = labelled_photos(data)
    write_coco(boxed, coco)
    write_voc(boxed, voc)
    measure(HOLDOVER, "import-darknet", cfg, weights, "--out", source)
    settings = [f"init_from={source}", f"data.path={coco}", f"run_dir={run}"]
    settings += [f"epochs={EPOCHS}", f"schedule.horizon={EPOCHS}epochs"]
    measure(HOLDOVER, "train", "experiment=yolo_finetune", *settings)
    results = {}
    for form, path in ("yolo", data), ("coco", coco), ("voc", voc):
        outside = ("eval.split=all", f"data.path={path / 'test'}")
        scores = json.loads(measure(HOLDOVER, "eval", run, *outside, "--json").out)
        scores = scores.get("including_seen", scores)  # pycocotools scores every photo.
        results[form] = {key: scores[key] for key in ("images", "map50", "map")}
    found = folder / "results.json"
    measure(HOLDOVER, "predict", run, coco / "test", "--threshold", "0.001", "--coco", found)
    results["pycocotools"] = by_pycocotools(coco / "test/_annotations.coco.json", found)
    print(json.dumps(results, indent=2))
    record("box_formats", results)


if __name__ == "__main__":
    main()
