"""What options of `fetch_push` are worth: the steps to a true 90%, with each one off.

    .venv/bin/python experiments/studies/fetch_options.py OUT [--seeds N...]

Each run has one core, and stays in OUT. Finished ones are kept when the script is started again.
A run that has not stopped by its last epoch counts as longer than any that has. The runs that
differ only in precision are also scored, on 500 episodes which played no part in them.
"""

import argparse
import json
import math
from itertools import product
from pathlib import Path
from statistics import median

from fetch_recipes import success
from harness.commands import HOLDOVER, measure, on_each_core
from harness.recording import record

from holdover.runs.folder import RunFolder

ALL = "agent.value_floor=true agent.random_hold=3 replay.moved_weight=10 precision=bf16"
CHANGES = {
    "all": "",
    "no value_floor": "agent.value_floor=false",
    "no random_hold": "agent.random_hold=1",
    "no moved_weight": "replay.moved_weight=null",
    "float32": "precision=fp32",
}
SCORED = ("all", "float32")
EPOCHS = 30


def folder(out: Path, seed: int, name: str) -> Path:
    return out / f"{name.replace(' ', '_')}-{seed}"


def steps_to_goal(run: Path) -> float:
    met = (row["env_steps"] for row in RunFolder(run).rows() if "test_success_rate" in row)
    return next(met, math.inf)


def train(pinned: list[str], job: tuple[Path, int, str]) -> float:
    _, seed, name = job
    run = folder(*job)
    if not run.exists():
        settings = f"experiment=fetch_push {ALL} {CHANGES[name]} epochs={EPOCHS} seed={seed}"
        measure(*pinned, HOLDOVER, "train", *settings.split(), "device=cpu", f"run_dir={run}")
    elif steps_to_goal(run) == math.inf:
        measure(*pinned, HOLDOVER, "resume", run, f"epochs={EPOCHS}")
    return steps_to_goal(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    out, seeds = vars(parser.parse_args()).values()
    found = on_each_core(train, product([out], seeds, CHANGES))
    results = {}
    for place, name in enumerate(CHANGES):
        steps = found[place :: len(CHANGES)]
        middle, *each = (n if math.isfinite(n) else None for n in (median(steps), *steps))
        results[name] = {"median": middle, "steps": each}
    for name in SCORED:
        results[name]["success"] = on_each_core(success, [folder(out, s, name) for s in seeds])
    print(json.dumps(results))
    record("fetch_options", {"seeds": seeds, **results})


if __name__ == "__main__":
    main()
