"""Stores one tiny run of each task, in today's format, for test_stored_runs.py.

    PYTHONPATH=$PWD/experiments/studies .venv/bin/python tests/promises/store_runs.py

Run it for each new format, task or agent.
It adds a folder, since what it stored before must never change.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from harness.small_runs import SMALL_AGENTS, SMALL_RUNS, SMALL_VARIANTS, prepare

import holdover
from holdover.cli import main as command
from holdover.runs.files import seal
from holdover.runs.folder import FORMAT

STORED = Path(__file__).parent / "stored"
KINDS = SMALL_RUNS | SMALL_AGENTS | SMALL_VARIANTS
ONCE = ("epochs=1", "schedule.horizon=3epochs", "eval.every=1", "checkpoint.every=1")


def outputs(run):
    """What a user would ask of the run."""
    rng = np.random.default_rng(0)
    match run.config.task:
        case "reinforce" if run.config.agent.get("memory"):
            action, memory = run.act(np.arange(3), mask=np.tri(3, 6, 2))
            return np.column_stack([action, memory])
        case "reinforce" if not run.config.env.id.startswith("Fetch"):
            return run.act(rng.normal(size=(8, 4 if "CartPole" in run.config.env.id else 3)))
        case "reinforce":
            sizes = {"observation": 25, "achieved_goal": 3, "desired_goal": 3}
            return run.act({key: rng.normal(1, 0.1, (3, size)) for key, size in sizes.items()})
        case "diffuse":
            return run.sample(2, seed=0)
        case "segment":
            return run.model.apply(run.variables, rng.uniform(size=(1, 8, 8, 3)))
        case "detect" | "yolo":
            (boxes,) = run.predict(rng.uniform(size=(8, 8, 3)), threshold=0)
            return np.array([[box.score, *box.xyxy] for box in boxes])
    return run.predict(rng.uniform(size=(2, 8, 8, 3)))


def keep(name, folder):
    """Without pictures and events, which nothing reads, or the paths of this computer."""
    shutil.copytree(name, folder / name, ignore=shutil.ignore_patterns("tensorboard", ".lock"))
    for path in (folder / name).rglob("*"):
        if path.suffix == ".png":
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


def store_run(name, folder):
    """Returns what the run gives now, and what it logs in its next epoch."""
    run = holdover.train(*KINDS[name].split(), *ONCE, f"run_dir={name}")
    keep(name, folder)
    found = outputs(run).tolist()
    row = holdover.resume(name, "epochs=2").metrics.iloc[-1].dropna()
    next_epoch = {key: value for key, value in row.items() if not key.endswith("_time")}
    return {"outputs": found, "next_epoch": next_epoch}


def store_sweep(folder):
    swept = [*SMALL_RUNS["reinforce"].split(), *ONCE, "seed=0,1", "run_dir=sweep"]
    assert command(["train", "-m", *swept]) == 0
    shutil.rmtree("sweep/1")  # It is as if the sweep had stopped before its last job.
    keep("sweep", folder)


def store():
    earlier = [*STORED.glob(f"format{FORMAT}"), *STORED.glob(f"format{FORMAT}-*")]
    missing = [name for name in KINDS if not any((old / name).exists() for old in earlier)]
    if not missing:
        raise SystemExit(f"Every task has a run in format {FORMAT}.")
    folder = STORED / (f"format{FORMAT}-{len(earlier) + 1}" if earlier else f"format{FORMAT}")
    prepare()
    if set(missing) - SMALL_AGENTS.keys():
        for data in "photos", "masks":
            shutil.copytree(data, folder / data)
        shutil.copy("places.csv", folder)
    expected = {name: store_run(name, folder) for name in missing}
    if not earlier:
        keep("darknet", folder)
        expected["darknet"] = {"outputs": outputs(holdover.load("darknet")).tolist()}
        store_sweep(folder)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store()
