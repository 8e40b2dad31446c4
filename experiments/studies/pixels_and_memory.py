"""Whether agents learn from pixels, and whether a memory makes up for hidden velocities.

    .venv/bin/python experiments/studies/pixels_and_memory.py FOLDER

Each run has a core of its own, and is then scored on 100 episodes that chose nothing. The runs stay
in FOLDER, and finished ones are kept when the script is started again.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from harness.commands import HOLDOVER, measure, on_each_core
from harness.recording import record

from holdover.runs.folder import RunFolder

EXAMPLES = Path(__file__).parents[2] / "examples"
SEEDS = (100, 101, 102)
WITHOUT = "agent.memory=null agent.memory_size=null"
CASES = {
    "catch": "experiment=gym agent=dqn batch_size=32 env._target_=catch.Catch stop_at=0.9",
    **{
        f"{task} {memory}": f"experiment=hidden_{task} {change}"
        for task in ("cartpole", "pendulum")
        for memory, change in (("gru", ""), ("none", WITHOUT))
    },
}


def score(folder: Path, pinned: list[str], job: tuple[str, int]) -> dict[str, Any]:
    case, seed = job
    run = folder / f"{case} {seed}".replace(" ", "-")
    if not run.exists():
        settings = (*CASES[case].split(), f"seed={seed}", f"run_dir={run}")
        measure(*pinned, HOLDOVER, "train", "--config-dir", EXAMPLES, *settings)
    fresh = (f"seed={1000 + seed}", "eval.episodes=100", "--trust", "--json")
    scores = json.loads(measure(*pinned, HOLDOVER, "eval", run, *fresh).out)
    last = RunFolder(run).rows()[-1]
    value = scores.get("success_rate", scores["return"])
    return {
        "score": round(value, 2),
        "steps": last["env_steps"],
        "seconds": round(last["total_time"]),
    }


def main(folder: str) -> None:
    jobs = [(case, seed) for case in CASES for seed in SEEDS]
    found = dict(zip(jobs, on_each_core(partial(score, Path(folder)), jobs), strict=True))
    results = {case: [found[case, seed] for seed in SEEDS] for case in CASES}
    print(results)
    record("pixels_and_memory", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
