"""Stores one tiny run of each task, in today's format, for test_stored_runs.py.

    .venv/bin/python tests/promises/store_runs.py

Run it once for each new format. What it stored for an older one must never change.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import holdover
from holdover.cli import main as command
from holdover.runs.checksums import seal
from holdover.runs.folder import FORMAT

STORED = Path(__file__).parent / "stored"
PHOTOS = "data.path=photos data.size=8 batch_size=4 data.val_fraction=0.25 data.test_fraction=0"
TRAINED = {
    "classify": f"experiment=images model=crnn model.hidden=4 model.strips=2 ema=0.9 {PHOTOS}",
    "detect": f"experiment=wbc_detect model=gru model.hidden=4 model.strips=2 {PHOTOS}",
    "diffuse": f"experiment=diffusion_digits data=folder model.widths=[8] noise.steps=20 {PHOTOS} "
    "sample.steps=2",
    "reinforce": "experiment=fetch_push agent=sac_auto agent.hidden=[8] batch_size=8 "
    "replay.capacity=100 replay.prioritized=true rl.cycles_per_epoch=2 rl.steps_per_cycle=10 "
    "rl.updates_per_cycle=2 rl.random_steps=10 eval.episodes=1 env.max_episode_steps=5",
}
DARKNET = "[net] height=4 width=4 channels=3 [conv] filters=2 size=3 batch_normalize=1 "
DARKNET += "[connected] output=3 [softmax]"


def outputs(run):
    """What a user would ask of the run."""
    rng = np.random.default_rng(0)
    match run.config.task:
        case "reinforce":
            sizes = {"observation": 25, "achieved_goal": 3, "desired_goal": 3}
            return run.act({key: rng.normal(1, 0.1, (3, size)) for key, size in sizes.items()})
        case "diffuse":
            return run.sample(2, seed=0)
        case "detect":
            (boxes,) = run.predict(rng.uniform(size=(8, 8, 3)), threshold=0)
            return np.array([[box.score, *box.xyxy] for box in boxes])
    return run.predict(rng.uniform(size=(2, 8, 8, 3)))


def paint():
    rng = np.random.default_rng(0)
    for number in range(8):
        label, pixels = number % 2, rng.integers(0, 60, (8, 8, 3), np.uint8)
        pixels[2:6, number // 2 :][:, :4, 2 * label] = 255
        path = Path("photos", ("red", "blue")[label], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
        path.with_suffix(".txt").write_text(f"{label} {(number // 2 + 2) / 8} 0.5 0.5 0.5\n")


def import_a_network():
    Path("net.cfg").write_text(DARKNET.replace(" ", "\n"))
    weights = np.random.default_rng(0).uniform(0.1, 0.5, 2 * (4 + 27) + 3 * (1 + 8))
    Path("net.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + np.float32(weights).data)
    assert command(["import-darknet", "net.cfg", "net.weights", "--out", "darknet"]) == 0


def keep(name, folder):
    """Without pictures and events, which nothing reads, or the paths of this computer."""
    shutil.copytree(name, folder / name, ignore=shutil.ignore_patterns("tensorboard", ".lock"))
    for path in (folder / name).rglob("*"):
        if path.suffix == ".png" and name != "photos":
            path.unlink()
        elif path.name in (
            "config.yaml",
            "run.json",
            "spec.json",
            "sweep.json",
            "commit_success.txt",
        ):
            path.write_text(path.read_text().replace(str(Path.cwd()), "/elsewhere"))
    for manifest in (folder / name).rglob("SHA256SUMS"):
        manifest.unlink()
        seal(manifest.parent)


def store(folder):
    folder.mkdir(parents=True)
    paint()
    import_a_network()
    keep("photos", folder)
    keep("darknet", folder)
    expected = {"darknet": {"outputs": outputs(holdover.load("darknet")).tolist()}}
    once = ("epochs=1", "schedule.horizon=3epochs", "eval.every=1", "checkpoint.every=1")
    for name, settings in TRAINED.items():
        run = holdover.train(*settings.split(), *once, f"run_dir={name}")
        keep(name, folder)
        found = outputs(run).tolist()
        row = holdover.resume(name, "epochs=2").metrics.iloc[-1].dropna()
        next_epoch = {key: value for key, value in row.items() if not key.endswith("_time")}
        expected[name] = {"outputs": found, "next_epoch": next_epoch}
    swept = [*TRAINED["reinforce"].split(), *once, "seed=0,1", "run_dir=sweep"]
    assert command(["train", "-m", *swept]) == 0
    shutil.rmtree("sweep/1")  # as if it had stopped before its last job
    keep("sweep", folder)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store(STORED / f"format{FORMAT}")
