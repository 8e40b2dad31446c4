"""Kills its own runs with SIGKILL at random moments. Each must end like an unbroken run.

    .venv/bin/python experiments/studies/crashes.py [--kills 100] [--seed 0]

A run is killed and resumed several times over, and then left to finish. Its log, times aside, and
every bit of its last checkpoint are set against those of a run that was never stopped.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

from harness.recording import record
from harness.runs import differences
from harness.small_runs import SMALL_AGENTS, SMALL_RUNS, prepare

from holdover.cli import main as holdover_command
from holdover.runs.folder import RunFolder

DIGITS = "data.val_fraction=0.05 data.test_fraction=0.8 ema=0.9 augment.shift=0.1"
RUNS = {
    "agent": "experiment=fetch_reach agent.hidden=[16] batch_size=16 eval.episodes=1 "
    "env.max_episode_steps=10 replay.capacity=300 replay.prioritized=true rl.overlap=true "
    "rl.envs=2 rl.cycles_per_epoch=3 rl.steps_per_cycle=20 rl.updates_per_cycle=5 "
    "rl.random_steps=40 rl.patience=3 agent.imitate_for=30 agent.value_floor=true "
    "replay.moved_weight=5",
    "batch-norm CNN": f"experiment=digits {DIGITS}",
    "diffusion": f"experiment=diffusion_digits {DIGITS} model.widths=[8] sample.steps=2 "
    "eval.every=2 checkpoint.every=1",
    **{
        name: f"{settings} eval.every=1 checkpoint.every=1"
        for name, settings in (SMALL_AGENTS | SMALL_RUNS).items()
        if name not in ("reinforce", "classify", "diffuse")  # Those have a larger run above.
    },
}
MOMENTS = ("in a save", "in training", "at the start")
KILLS_A_RUN = 6
COMPARED = "runs, each equal to the unbroken one"

# Jobs are forked from a process that has done the imports, which are most of a short job's time.
_jobs = multiprocessing.get_context("forkserver")
_jobs.set_forkserver_preload(
    ["holdover.api.resuming", "holdover.sweeps.driver"]
    + ["gymnasium_robotics", "sklearn.datasets", "matplotlib.figure"]
    + [f"holdover.tasks.{task}" for task in ("reinforce", "classify", "diffuse")]
)


def _job(arguments: list[str], said: Path) -> None:
    os.dup2(os.open(said, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
    sys.exit(holdover_command(arguments))


def attempt(run: Path, settings: list[str], moment: str | None, rng: random.Random) -> str | None:
    """Trains or resumes until `moment`. Gives where the kill landed, or None if the run ended."""
    folder, said = RunFolder(run), run.with_suffix(".log")
    arguments = ["resume", str(run)] if folder.is_run() else ["train", *settings, f"run_dir={run}"]
    job, draft = _jobs.Process(target=_job, args=(arguments, said)), folder.checkpoints / ".draft"

    def has_logged() -> bool:
        return "\nepoch" in said.read_text()

    said.write_text("")
    job.start()
    if moment == "at the start":
        job.join(rng.uniform(0, 3))
    elif moment:
        while job.is_alive() and not has_logged():  # a save follows that line
            time.sleep(0.005)
        job.join(rng.uniform(0, 0.1 if moment == "in a save" else 0.6))
        if moment == "in training":  # these runs are so small that they spend most time saving
            while job.is_alive() and draft.exists():
                time.sleep(0.002)
            job.join(rng.uniform(0, 0.03))
    if moment:
        job.kill()
    job.join()
    if job.exitcode not in (0, -signal.SIGKILL) or "damaged" in said.read_text():
        raise SystemExit(f"{' '.join(arguments)} ended with {job.exitcode}:\n{said.read_text()}")
    if job.exitcode == 0:
        return None
    if not has_logged():
        return "at the start"
    return "in a save" if draft.exists() else "in training"


def crash(name: str, kills: int, seed: int) -> Counter[str]:
    """Counts the kills by where they landed, and the runs that were compared."""
    rng, moments = random.Random(f"{name} {seed}"), itertools.cycle(MOMENTS)
    settings = [*RUNS[name].split(), f"epochs={2 + min(kills, KILLS_A_RUN)}", "device=cpu"]
    landed: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        attempt(unbroken := Path(scratch, "unbroken"), settings, None, rng)
        runs = 0
        while len(landed) < kills:
            run, runs = Path(scratch, f"killed{runs}"), runs + 1
            for _ in range(min(KILLS_A_RUN, kills - len(landed))):
                landed += filter(None, [attempt(run, settings, next(moments), rng)])
            attempt(run, settings, None, rng)
            if different := differences(run, unbroken):
                raise SystemExit(f"{name}, seed {seed}: {' and '.join(different)} differ")
    return Counter(landed) + Counter({COMPARED: runs})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    kills, seed = vars(parser.parse_args()).values()
    results = {}
    with tempfile.TemporaryDirectory() as data, chdir(data):
        prepare()
        for index, name in enumerate(RUNS):
            results[name] = crash(name, len(range(index, kills, len(RUNS))), seed)
            print(name, dict(results[name]), flush=True)
    record("crashes", {"kills": kills, "seed": seed, **results})


if __name__ == "__main__":
    main()
