"""The whole `holdover train` command of each Fetch recipe, beside Stable-Baselines3's epoch.

    .venv/bin/python experiments/studies/fetch_recipes.py .venv-peers/bin/python OUT \\
        [--tasks push pick slide] [--seeds N...] [--one-core]

The peer plays a fifth of a `fetch_classic` TD3 epoch before and after each run. Push and pick run
until `stop_at` ends them. Slide is stopped after 30 minutes. Every run compiles anew, and stays in
OUT. Its success is that of 500 episodes which played no part in the run.

With `--one-core` the seeds run side by side, each on a core of its own. That understates a recipe,
which is made for two.
"""

import argparse
import json
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from harness.commands import HOLDOVER, Peer, measure, on_each_core
from harness.recording import RESULTS, picture, record
from matplotlib.figure import Figure

from holdover.runs.folder import RunFolder

SEEDS = {"push": range(120, 125), "pick": range(100, 103), "slide": [100, 101]}
LONGEST = 30 * 60  # seconds


def meets_the_goal(row: dict[str, Any]) -> bool:
    """Whether fresh episodes confirmed 90% in this epoch. A perfect rate has no lower bound."""
    return row.get("fresh_success_rate_low", row.get("fresh_success_rate", 0)) >= 0.9


def train(pinned: list[str], job: tuple[Path, str, int]) -> dict[str, Any]:
    run, task, seed = job
    with tempfile.TemporaryDirectory() as cache:
        choice = (f"experiment=fetch_{task}", f"seed={seed}", "device=cpu", f"run_dir={run}")
        took = measure(*pinned, HOLDOVER, "train", *choice, stop_after=LONGEST, cache=cache)
    rows = RunFolder(run).rows()
    return {
        "seed": seed,
        "seconds": took.seconds,
        "peak_mb": took.peak_mb,
        "steps": rows[-1]["env_steps"],
        "met the goal": meets_the_goal(rows[-1]),
        "curve": " ".join(f"{row['total_time']:.0f}:{row['success_rate']}" for row in rows),
    }


def success(pinned: list[str], run: Path) -> float:
    """Another seed gives other episodes than the run's own tests."""
    scored = measure(*pinned, HOLDOVER, "eval", run, "seed=1000", "eval.episodes=500", "--json")
    return json.loads(scored.out)["success_rate"]


def measure_task(
    task: str, seeds: Sequence[int], peer: Peer, out: Path, one_core: bool
) -> dict[str, Any]:
    def peer_epoch() -> float:
        return round(peer.ask("stable_baselines3", "TD3", 10)["epoch_time"], 1)

    runs, epochs = [], [peer_epoch()]
    folders = {seed: out / f"{task}-{seed}" for seed in seeds}
    jobs = [(folder, task, seed) for seed, folder in folders.items()]
    for run in on_each_core(train, jobs) if one_core else (train([], job) for job in jobs):
        runs.append(run)
        epochs.append(peer_epoch())
        print(task, run, epochs[-1], flush=True)
    for run, rate in zip(runs, on_each_core(success, folders.values()), strict=True):
        run["success_rate"] = rate
    seconds = median(run["seconds"] for run in runs)
    return {
        "one core a run": one_core,
        "median success": median(run["success_rate"] for run in runs),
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
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--tasks", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--one-core", action="store_true")
    python, out, tasks, seeds, one_core = vars(parser.parse_args()).values()
    with closing(Peer(python, "fetch_cycles.py")) as peer:
        peer.ask("stable_baselines3", "TD3", 2)  # a warm-up
        for task in tasks:
            results = measure_task(task, seeds or SEEDS[task], peer, out, one_core)
            record(f"fetch_{task}", results)
            draw()


if __name__ == "__main__":
    main()
