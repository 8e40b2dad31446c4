"""How long a verdict on `experiment=ppo` takes, and a further seed beside Stable-Baselines3's.

    .venv/bin/python experiments/benchmarks/verdict_speed.py .venv-peers/bin/python

A further seed's time runs from the end of one job to the end of the next, so it holds all that the
sweep does for it. Its training is the sum of its `epoch_time`, and evaluations count as outside.
The peer trains as many steps with the same settings, and neither evaluates nor saves. Its first,
short run is not counted. Each whole command starts with an empty cache, and ends with its verdict.
The first one also gives the README its picture.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from itertools import pairwise
from statistics import median
from typing import Any
from unittest.mock import patch

from harness.commands import HOLDOVER, Peer, measure
from harness.recording import picture, record

from holdover.runs.folder import RunFolder

RECIPE = "experiment=ppo", "device=cpu"
SETTINGS = "schedule.base_lr=0.00003,0.003"


def further_seeds(count: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The medians over the seeds after the first, and the config of one of them."""
    from holdover.sweeps import driver

    ends: list[float] = []
    say_ended = driver.say_ended

    def timed(*arguments: Any) -> None:
        say_ended(*arguments)
        ends.append(time.perf_counter())

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(driver, "say_ended", timed),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        sweep = driver.start_sweep([*RECIPE, f"seed=range({1 + count})", f"run_dir={folder}"])
        runs: list[RunFolder] = list(map(sweep.run, sweep.plan().jobs[1:]))
        logs, config = [run.rows() for run in runs], runs[0].config()
    whole = [after - before for before, after in pairwise(ends)]
    training, evaluation, compiling = (
        [sum(row[name] for row in rows) for rows in logs]
        for name in ("epoch_time", "eval_time", "compile_time")
    )
    seconds = {
        "whole": whole,
        "training": training,
        "outside_training": [all_of - part for all_of, part in zip(whole, training, strict=True)],
        "evaluation": evaluation,
        "tracing": compiling,
    }
    medians = {f"{name}_s": round(median(each), 3) for name, each in seconds.items()}
    return medians | {"steps": int(logs[0][-1]["env_steps"])}, config


def peer_seconds(python: str, config: dict[str, Any], steps: int, count: int) -> float:
    with contextlib.closing(Peer(python, "sb3_ppo_seeds.py")) as peer:
        peer.ask(json.dumps([config, 1]))
        replies = [peer.ask(json.dumps([config | {"seed": seed}, steps])) for seed in range(count)]
    return round(median(reply["seconds"] * steps / reply["steps"] for reply in replies), 2)


def cold_command(seeds: int, *more: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        overrides = *RECIPE, SETTINGS, f"seed=range({seeds})", f"run_dir={folder}/sweep", *more
        found = measure(HOLDOVER, "train", "-m", *overrides, cache=f"{folder}/cache")
        if not more:
            plot = "--value", "return", "--against", "steps", "--plot", picture("verdict")
            print(measure(HOLDOVER, "compare", f"{folder}/sweep", *plot).out)
    return {"seconds": found.seconds, "peak_mb": found.peak_mb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has the peers")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--peer-seeds", type=int, default=2)
    python, seeds, peer_seeds = vars(parser.parse_args()).values()
    commands = {
        "basic": cold_command(seeds),
        "joblib": cold_command(seeds, "hydra/launcher=joblib"),
    }
    seed, config = further_seeds(seeds)
    theirs = peer_seconds(python, config, seed["steps"], peer_seeds)
    for command in commands.values():
        command["sb3_runs"] = round(command["seconds"] / theirs, 2)
    results = {
        "further_seed": seed | {"sb3_s": theirs, "speedup": round(theirs / seed["whole_s"], 1)},
        "cold_command": {"seeds": seeds, **commands},
    }
    print(json.dumps(results, indent=2))
    record("verdict_speed", results)


if __name__ == "__main__":
    main()
