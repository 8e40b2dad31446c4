"""Detectors in AlexeyAB's dialect on random weights, beside OpenCV 4's DNN module.

    .venv/bin/python experiments/benchmarks/opencv_parity.py .venv-peers/bin/python [CFG...]

It begins with a small cfg that has the layers and options of yolov7-tiny.
The error is the largest difference over the largest value. OpenCV sets low scores to zero, so only
the others are compared.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from darknet_parity import write_random_weights
from harness.commands import PEERS, measure
from harness.recording import record

from holdover.models.darknet.network import compiled_boxes, from_cfg
from holdover.models.darknet.weights import read_weights

UNIT = "[convolutional] batch_normalize=1 filters=8 size=3 pad=1 activation=leaky"
HEAD = """[convolutional] filters=14 size=1 stride=1 pad=1 activation=logistic
[yolo] anchors=4,6,9,7,12,20,30,24 classes=2 num=4 scale_x_y=2.0 new_coords=1 nms_kind=diounms"""
NEW_COORDS = f"""[net] height=32 width=48 channels=3 {UNIT} stride=2 [maxpool] size=2 stride=2
{UNIT} stride=2 [maxpool] size=5 stride=1 [route] layers=-1,-2 {UNIT} stride=1 {HEAD} mask=2,3
[route] layers=-3 [upsample] stride=2 [route] layers=-1,1 {HEAD} mask=0,1""".replace(" ", "\n")


def errors(python: str, cfg: str, folder: Path) -> dict[str, float]:
    rng, model = np.random.default_rng(0), from_cfg(cfg, "alexeyab")
    files = [folder / name for name in ("net.cfg", "net.weights", "in.npy", "out.npy")]
    files[0].write_text(cfg)
    write_random_weights(files[1], model.layers, rng)
    image = rng.random((1, *model.layers[0].shape), "f4")
    np.save(files[2], image.transpose(0, 3, 1, 2))
    measure(python, PEERS / "opencv_darknet.py", *files)
    boxes, scores = compiled_boxes(model, read_weights(files[1], model.layers), image)
    theirs = np.load(files[3])
    is_kept = theirs[:, 5:] > 0
    pairs = {
        "boxes": (boxes[0], theirs[:, :4]),
        "scores": (scores[0][is_kept], theirs[:, 5:][is_kept]),
    }
    return {name: float(f"{abs(a - b).max() / abs(b).max():.2g}") for name, (a, b) in pairs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("cfgs", nargs="*", type=Path)
    python, paths = vars(parser.parse_args()).values()
    cfgs = {"new_coords": NEW_COORDS} | {path.stem: path.read_text() for path in paths}
    with tempfile.TemporaryDirectory() as folder:
        results = {name: errors(python, cfg, Path(folder)) for name, cfg in cfgs.items()}
    print(results)
    record("opencv_parity", {"relative_error": results})
    if not all(error < 1e-4 for each in results.values() for error in each.values()):
        raise SystemExit("a model differs from OpenCV's by 1e-4 or more")


if __name__ == "__main__":
    main()
