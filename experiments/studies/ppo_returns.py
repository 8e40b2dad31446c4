"""What the PPO recipes reach, on seeds and episodes that chose nothing.

    .venv/bin/python experiments/studies/ppo_returns.py FOLDER [CASE ...]

Each case is one sweep, which stays in FOLDER and is resumed when the script is started again. The
last checkpoint of each run then plays episodes of another seed.
"""

import sys
from pathlib import Path
from statistics import mean
from typing import Any

from harness.commands import HOLDOVER, measure
from harness.recording import record

import holdover

# Each case's overrides, its seeds, and the episodes that score a run.
CASES = {
    "cartpole": ("experiment=ppo", range(100, 110), 100),
    "hopper": ("experiment=ppo_mujoco env.id=Hopper-v4", range(100, 103), 20),
    "cheetah": ("experiment=ppo_mujoco env.id=HalfCheetah-v4", range(100, 103), 20),
    "breakout": ("experiment=minatar", range(110, 113), 200),
}


def scores(folder: Path, overrides: str, seeds: range, episodes: int) -> dict[str, Any]:
    if folder.exists():
        measure(HOLDOVER, "resume", folder)
    else:
        swept = f"seed=range({seeds.start},{seeds.stop})"
        measure(HOLDOVER, "train", "-m", *overrides.split(), swept, f"run_dir={folder}")
    runs = [holdover.load(path.parent) for path in sorted(folder.glob("*/run.json"))]
    fresh = [(f"seed={1000 + run.config.seed}", f"eval.episodes={episodes}") for run in runs]
    returns = [run.evaluate(*each)["return"] for run, each in zip(runs, fresh, strict=True)]
    return {"returns": [round(each, 1) for each in returns], "mean": round(mean(returns), 1)}


def main(folder: str, *cases: str) -> None:
    results = {}
    for case in cases or CASES:
        results[case] = scores(Path(folder, case), *CASES[case])
        print(case, results[case], flush=True)
    if not cases:
        record("ppo_returns", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
