"""What `experiment=mujoco` reaches in 100,000 steps, with each run held to one core.

    .venv/bin/python experiments/studies/mujoco_returns.py OUT [--envs ID...] [--seeds N...]

As many runs go side by side as there are cores. A run's return is that of its last checkpoint on
20 episodes, and its CPU time and memory are those of the whole command. A run that OUT already
holds the figures of is not trained again. It needs Linux, for `taskset`.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from harness.commands import HOLDOVER, measure, on_each_core
from harness.recording import picture, record
from matplotlib.figure import Figure

from holdover.runs.folder import RunFolder

SEEDS = {
    "HalfCheetah-v4": range(110, 115),
    "Hopper-v4": range(110, 113),
    "Walker2d-v4": range(110, 113),
    "Ant-v4": range(110, 113),
    "Humanoid-v4": range(110, 113),
}


def train(out: Path, pinned: list[str], env: str, seed: int) -> dict[str, Any]:
    run, figures = out / f"{env}-{seed}", out / f"{env}-{seed}.json"
    if not figures.exists():
        settings = ("experiment=mujoco", f"env.id={env}", f"seed={seed}", f"run_dir={run}")
        took = measure(*pinned, HOLDOVER, "train", *settings, "device=cpu")
        scored = measure(*pinned, HOLDOVER, "eval", run, "eval.episodes=20", "--json")
        found = {"return": round(json.loads(scored.out)["return"]), "peak_mb": took.peak_mb}
        figures.write_text(json.dumps(found | {"cpu_minutes": round(took.cpu_seconds / 60, 1)}))
    return {"env": env, "seed": seed, **json.loads(figures.read_text())}


def draw(out: Path, envs: dict[str, Sequence[int]]) -> None:
    figure = Figure(figsize=(2.6 * len(envs), 2.8), layout="constrained")
    for axes, env in zip(figure.subplots(1, len(envs), squeeze=False)[0], envs, strict=True):
        axes.set(title=env, xlabel="thousands of steps")
        axes.spines[["top", "right"]].set_visible(False)
        for seed in envs[env]:
            rows = RunFolder(out / f"{env}-{seed}").rows()
            axes.plot([r["env_steps"] / 1e3 for r in rows], [r["return"] for r in rows])
    figure.axes[0].set_ylabel("test return")
    figure.savefig(picture("mujoco"), dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--envs", nargs="+", default=list(SEEDS))
    parser.add_argument("--seeds", type=int, nargs="+")
    out, names, seeds = vars(parser.parse_args()).values()
    envs = {env: seeds or SEEDS.get(env, range(110, 113)) for env in names}
    jobs = [(env, seed) for env in envs for seed in envs[env]]
    runs = on_each_core(lambda pinned, job: train(out, pinned, *job), jobs)
    means = {env: round(mean(run["return"] for run in runs if run["env"] == env)) for env in envs}
    print(json.dumps(results := {"mean return": means, "runs": runs}, indent=2))
    record("mujoco_returns", results)
    draw(out, envs)


if __name__ == "__main__":
    main()
