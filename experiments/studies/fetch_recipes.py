"""The whole `holdover train` command of each Fetch recipe, beside Stable-Baselines3's epoch.

.venv/bin/python experiments/studies/fetch_recipes.py .venv-peers/bin/python [push] [pick] [slide]

The peer plays a fifth of a `fetch_classic` TD3 epoch before and after each run. Push and pick run
until `stop_at` ends them. Slide is stopped after 30 minutes. Every run compiles anew.
"""

import argparse
import json
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from harness.commands import HOLDOVER, Peer, measure
from harness.recording import RESULTS, picture, record
from matplotlib.figure import Figure

from holdover.runs.folder import RunFolder

SEEDS = {"push": range(100, 105), "pick": range(100, 103), "slide": [100]}
LONGEST = 30 * 60  # seconds


def train(task: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        choice = (f"experiment=fetch_{task}", f"seed={seed}", "device=cpu", f"run_dir={folder}")
        seconds = measure(HOLDOVER, "train", *choice, stop_after=LONGEST, cache=cache).seconds
        rows = RunFolder(Path(folder)).rows()
    return {
        "seed": seed,
        "seconds": seconds,
        "steps": rows[-1]["env_steps"],
        "fresh_success_rate": rows[-1].get("fresh_success_rate"),
        "curve": " ".join(f"{row['total_time']:.0f}:{row['success_rate']}" for row in rows),
    }


def measure_task(task: str, peer: Peer) -> dict[str, Any]:
    def peer_epoch() -> float:
        return round(peer.ask("stable_baselines3", "TD3", 10)["epoch_time"], 1)

    runs, epochs = [], [peer_epoch()]
    for seed in SEEDS[task]:
        runs.append(train(task, seed))
        epochs.append(peer_epoch())
        print(task, runs[-1], epochs[-1], flush=True)
    seconds = median(run["seconds"] for run in runs)
    return {
        "failed": sum((run["fresh_success_rate"] or 0) < 0.9 for run in runs),
        "median seconds": seconds,
        "median steps": median(run["steps"] for run in runs),
        "in peer epochs": round(seconds / median(epochs), 1),
        "peer epochs": epochs,
        "runs": runs,
    }


def draw() -> None:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    for axes, task in zip(figure.subplots(1, 3, sharey=True), SEEDS, strict=True):
        axes.set(title=f"fetch_{task}", xlabel="minutes", ylim=(-0.03, 1.03))
        axes.axhline(0.9, color="grey", linestyle=":")
        axes.spines[["top", "right"]].set_visible(False)
        path = RESULTS / f"fetch_{task}.json"
        for run in json.loads(path.read_text())["runs"] if path.exists() else []:
            points = [tuple(map(float, point.split(":"))) for point in run["curve"].split()]
            axes.plot([t / 60 for t, _ in points], [success for _, success in points], ".-")
    figure.axes[0].set_ylabel("success on the test episodes")
    figure.savefig(picture("fetch_recipes"), dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has the peers")
    parser.add_argument("tasks", nargs="*", default=list(SEEDS))
    python, tasks = vars(parser.parse_args()).values()
    with closing(Peer(python, "fetch_cycles.py")) as peer:
        peer.ask("stable_baselines3", "TD3", 2)  # a warm-up
        for task in tasks:
            record(f"fetch_{task}", measure_task(task, peer))
            draw()


if __name__ == "__main__":
    main()
