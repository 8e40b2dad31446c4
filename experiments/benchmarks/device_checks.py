"""Does every task and every kind of agent train on this device, and resume to the same bits?

    .venv/bin/python experiments/benchmarks/device_checks.py [--device cpu] [NAME...]

scripts/on-gpu runs this. Each run and each resume is a command of its own, and compiles afresh, as
it would on another node of a cluster. The checks run side by side.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

from harness.commands import HOLDOVER
from harness.recording import record
from harness.runs import differences
from harness.small_runs import SMALL_AGENTS, SMALL_RUNS, SMALL_VARIANTS, prepare

from holdover.machine.devices import choose_device, describe
from holdover.runs.provenance import usable_cores

EXACT = "trains, and resumes to the same bits"
SHARED = "deterministic=true schedule.horizon=2epochs eval.every=1 checkpoint.every=1"
# The small runs leave cuDNN little choice of algorithm, and this network leaves it much.
# With a test set, the shorter run would end by logging its scores, which the resume keeps.
RESNET = "experiment=images data=digits data.size=32 data.test_fraction=0 batch_size=256"
ONLY_ON_A_GPU = {
    "resnet": RESNET,
    "resnet_bf16": f"{RESNET} precision=bf16",
    "reinforce_bf16": f"{SMALL_RUNS['reinforce']} stop_at=null precision=bf16",
}
DQN, PPO = SMALL_AGENTS["dqn"], SMALL_AGENTS["ppo"]
ENVIRONMENTS = {
    "replay_in_jax": f"{DQN} env.id=phys2d/CartPole-v1 rl.envs=2",
    "pixels": f"{DQN} env.id=null env._target_=catch.Catch replay.random_shift=2",
    "minatar": f"{PPO} env.id=pgx/minatar-breakout",
}
RUNS = SMALL_RUNS | SMALL_VARIANTS | SMALL_AGENTS | ENVIRONMENTS | ONLY_ON_A_GPU
# With `stop_at`, the shorter run would likewise end by logging held-out scores.
RUNS["reinforce"] += " stop_at=null"
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def check(name: str, device: str) -> str:
    train = f"train --config-dir examples {RUNS[name]} {SHARED} device={device}"
    whole, parts = f"runs/{name}_whole", f"runs/{name}_parts"
    commands = f"{train} epochs=2 run_dir={whole}", f"{train} epochs=1 run_dir={parts}"
    for command in (*commands, f"resume {parts} epochs=2 --trust"):
        done = subprocess.run([HOLDOVER, *command.split()], capture_output=True, text=True)
        if done.returncode:
            return f"FAILED: {done.stderr}"
    different = differences(whole, parts)
    return f"FAILED: a resume changes {' and '.join(different)}" if different else EXACT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(RUNS)}")
    device, chosen = vars(parser.parse_args()).values()
    names = chosen or [name for name in RUNS if device == "gpu" or name not in ONLY_ON_A_GPU]
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    results = {"device": describe(choose_device(device))}

    def report(name: str) -> str:
        outcome = check(name, device)
        print(f"{name}: {outcome}", flush=True)
        return outcome

    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        prepare()
        Path("examples").symlink_to(EXAMPLES)
        with ThreadPoolExecutor(len(usable_cores())) as pool:
            results |= zip(names, pool.map(report, names), strict=True)
    if not chosen:  # A few checks must not replace the record of all.
        record(f"device_checks_{device}", results)
    sys.exit("FAILED" in json.dumps(results))


if __name__ == "__main__":
    main()
