"""What DDPG's options are worth on Fetch: the steps to a true 90%, with some of them off.

    .venv/bin/python experiments/studies/fetch_options.py OUT [--task pick] [--seeds N...]

Each run has one core, and stays in OUT. Finished ones are kept when the script is started again.
A run that has not stopped by its last epoch counts as longer than any that has. The runs that
differ only in precision are also scored, on 500 episodes which played no part in them.
"""

import argparse
import json
import math
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from fetch_recipes import meets_the_goal, success
from harness.commands import HOLDOVER, measure, on_each_core
from harness.recording import record

from holdover.runs.folder import RunFolder

ALL = "agent.value_floor=true agent.random_hold=3 replay.moved_weight=10"


class Study(NamedTuple):
    settings: str
    epochs: int
    changes: dict[str, str]
    scored: tuple[str, ...] = ()


STUDIES = {
    "push": Study(
        f"experiment=fetch_pick env.id=FetchPush-v4 {ALL} precision=bf16",
        epochs=30,
        changes={
            "all": "",
            "no value_floor": "agent.value_floor=false",
            "no random_hold": "agent.random_hold=1",
            "no moved_weight": "replay.moved_weight=null",
            "float32": "precision=fp32",
        },
        scored=("all", "float32"),
    ),
    "pick": Study(
        f"experiment=fetch_pick {ALL} precision=fp32",
        epochs=50,
        changes={"all": "", "only moved_weight": "agent.value_floor=false agent.random_hold=1"},
    ),
}


def steps_to_goal(run: Path) -> float:
    met = (row["env_steps"] for row in RunFolder(run).rows() if meets_the_goal(row))
    return next(met, math.inf)


def train(study: Study, pinned: list[str], job: tuple[Path, int, str]) -> float:
    run, seed, name = job
    if not run.exists():
        settings = f"{study.settings} {study.changes[name]} epochs={study.epochs} seed={seed}"
        measure(*pinned, HOLDOVER, "train", *settings.split(), "device=cpu", f"run_dir={run}")
    elif steps_to_goal(run) == math.inf:
        measure(*pinned, HOLDOVER, "resume", run, f"epochs={study.epochs}")
    return steps_to_goal(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--task", choices=STUDIES, default="push")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    out, task, seeds = vars(parser.parse_args()).values()
    study = STUDIES[task]
    jobs = [
        (out / f"{task}-{name.replace(' ', '_')}-{seed}", seed, name)
        for seed in seeds
        for name in study.changes
    ]
    found = on_each_core(partial(train, study), jobs)
    results = {}
    for place, name in enumerate(study.changes):
        own = slice(place, None, len(study.changes))
        middle, *each = (n if math.isfinite(n) else None for n in (median(found[own]), *found[own]))
        results[name] = {"median": middle, "steps": each}
        if name in study.scored:
            results[name]["success"] = on_each_core(success, [run for run, _, _ in jobs[own]])
    print(json.dumps(results))
    record(f"fetch_options_{task}", {"seeds": seeds, **results})


if __name__ == "__main__":
    main()
