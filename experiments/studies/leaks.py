"""Test accuracy on labels that are coin flips, by each route on which a test set can leak.

    .venv/bin/python experiments/studies/leaks.py

The pictures are noise, so a model can only learn them by heart. A test accuracy above chance means
that it has seen what it is tested on. The training accuracy shows that it would have remembered.
"""

import contextlib
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from harness.recording import record
from PIL import Image
from scipy.stats import binomtest

import holdover

PICTURES, SIDE, SCANS = 500, 32, 4
SETTINGS = ("experiment=images", "data.size=16", "epochs=25", "schedule.base_lr=0.003")
_rng = np.random.default_rng(0)
NOISE = _rng.integers(0, 200, (2 * PICTURES, SIDE, SIDE), np.uint8)
LABELS = _rng.choice(["heads", "tails"], len(NOISE))


class Memory(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        return nn.Dense(2)(nn.relu(nn.Dense(256)(images.reshape(len(images), -1))))


def save(folder: str, rows: Iterable[int], suffix: str = ".png", side: int = SIDE) -> None:
    for row in rows:
        path = Path(folder, LABELS[row], f"{row}-{side}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(NOISE[row]).resize((side, side)).save(path)


def train(path: str, *overrides: str) -> Any:
    return holdover.train(
        *SETTINGS, "checkpoint.every=25", f"data.path={path}", *overrides, model=Memory()
    )


def judged(run: Any, *overrides: str, alike: int = 1) -> dict[str, Any]:
    """`alike` test images count as one flip of the coin."""
    results = run.evaluate(*overrides)
    flips = results["images"] // alike
    return {
        "train_accuracy": round(run.evaluate("eval.split=train")["accuracy"], 3),
        "test_accuracy": round(results["accuracy"], 3),
        "images": results["images"],
        "p_value": round(binomtest(round(results["accuracy"] * flips), flips).pvalue, 3),
    }


def patients() -> dict[str, Any]:
    Path("scans").mkdir()
    rows = ["image,patient_id,label"]
    for patient in range(PICTURES):
        for scan in range(SCANS):
            pixels = NOISE[patient] + _rng.integers(0, 56, (SIDE, SIDE), np.uint8)
            Image.fromarray(pixels).save(f"scans/{patient}-{scan}.png")
            rows.append(f"{patient}-{scan}.png,P{patient},{LABELS[patient]}")
    Path("scans.csv").write_text("\n".join(rows))
    return {"patients": judged(train("scans", "data=table", "data.labels=scans.csv"), alike=SCANS)}


def copies() -> dict[str, Any]:
    save("own/train", range(PICTURES))
    save("own/test", range(100), ".jpg")
    for suffix, side in (".png", SIDE), (".jpg", SIDE), (".png", 2 * SIDE):
        save("encodings", range(PICTURES), suffix, side)
    return {
        "copies_in_test": judged(train("own")),
        "encodings": judged(train("encodings"), alike=3),
    }


def sources() -> dict[str, Any]:
    def tuned(source: Any, path: str, *overrides: str) -> Any:
        return train(path, f"init_from={source.path}", "schedule.base_lr=0.0003", *overrides)

    save("photos", range(PICTURES))
    save("jpegs", range(PICTURES), ".jpg")
    save("others", range(PICTURES, PICTURES + 50))
    source = train("photos")
    results = {
        "eval_all": judged(source, "eval.split=all"),
        "eval_all_of_copies": judged(source, "eval.split=all", "data.path=jpegs"),
        "init_from_another_split": judged(tuned(source, "photos", "data.split_seed=1")),
        "init_from_copies": judged(tuned(source, "jpegs")),
        "init_from_chain": judged(tuned(tuned(source, "others"), "photos", "data.split_seed=2")),
    }
    save("photos", range(PICTURES, PICTURES + 200))
    return results | {"init_from_grown": judged(tuned(source, "photos"))}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        results = patients() | copies() | sources()
    print(json.dumps(results, indent=2))
    record("leaks", results)


if __name__ == "__main__":
    main()
