"""What three options of `fetch_push` are worth: the steps to a true 90%, with each one off.

    .venv/bin/python experiments/studies/fetch_options.py OUT [--seeds N...]

Each run has one core, and stays in OUT. Finished ones are kept when the script is started again.
A run that has not stopped by its last epoch counts as longer than any that has.
"""

import argparse
import json
import math
from itertools import product
from pathlib import Path
from statistics import median

from harness.commands import HOLDOVER, measure, on_each_core
from harness.recording import record

from holdover.runs.folder import RunFolder

ALL = "agent.value_floor=true agent.random_hold=3 replay.moved_weight=10"
CHANGES = {
    "all three": "",
    "no value_floor": "agent.value_floor=false",
    "no random_hold": "agent.random_hold=1",
    "no moved_weight": "replay.moved_weight=null",
}
EPOCHS = 20


def steps_to_goal(pinned: list[str], job: tuple[Path, int, str]) -> float:
    out, seed, name = job
    run = out / f"{name.replace(' ', '_')}-{seed}"
    if run.exists():
        measure(*pinned, HOLDOVER, "resume", run)
    else:
        settings = f"experiment=fetch_push {ALL} {CHANGES[name]} epochs={EPOCHS} seed={seed}"
        measure(*pinned, HOLDOVER, "train", *settings.split(), "device=cpu", f"run_dir={run}")
    last = RunFolder(run).rows()[-1]
    steps = last["env_steps"] if "test_success_rate" in last else math.inf
    print(name, seed, steps, flush=True)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4])
    out, seeds = vars(parser.parse_args()).values()
    found = on_each_core(steps_to_goal, product([out], seeds, CHANGES))
    results = {}
    for place, name in enumerate(CHANGES):
        steps = found[place :: len(CHANGES)]
        middle, *each = (n if math.isfinite(n) else None for n in (median(steps), *steps))
        results[name] = {"median": middle, "steps": each}
    print(json.dumps(results))
    record("fetch_options", {"seeds": seeds, **results})


if __name__ == "__main__":
    main()
