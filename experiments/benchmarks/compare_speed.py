"""Times `holdover compare` on a made-up sweep of 1,000 runs, against plain PyYAML and pandas.

It also times `holdover status` on them.

Each side runs in a fresh process, so that start-up and imports count.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from holdover.runs.folder import FORMAT
from holdover.runs.provenance import cpu_model, provenance, usable_cores

HOLDOVER = """
import argparse, sys
from holdover.cli import compare
parser = argparse.ArgumentParser()
compare.add_arguments(parser)
compare.run(parser.parse_args())
assert "jax" not in sys.modules
"""
STATUS = """
import sys
from holdover.cli import main
assert main(["status", sys.argv[1]]) == 0 and "jax" not in sys.modules
"""
PANDAS = """
import pathlib, sys, pandas, yaml
rows = []
for run in pathlib.Path(sys.argv[1]).iterdir():
    config = yaml.load((run / "config.yaml").read_text(), yaml.CSafeLoader)
    log = pandas.read_json(run / "metrics.jsonl", lines=True)
    group = config["agent"]["name"], config["schedule"]["base_lr"]
    rows.append((*group, log["success_rate"].iloc[-1], log["epoch_time"].mean()))
print(pandas.DataFrame(rows).groupby([0, 1]).agg(["mean", "sem", "count"]))
"""
VALUES = (
    *("lr", "success_rate", "return", "critic_loss", "actor_loss", "q_mean"),
    *("epoch_time", "eval_time", "compile_time", "collect_time", "update_time"),
)


def write_sweep(sweep: Path, runs: int, epochs: int) -> None:
    """Four agents at five rates, with about sixty config keys and fifteen values an epoch."""
    draw = random.Random(0).random
    info = provenance(device="cpu", threads=1, jobs=1)
    info |= {"format": FORMAT, "status": "finished", "main_metrics": ["success_rate"]}
    options = {f"option_{index}": index / 8 for index in range(11)}
    for job in range(runs):
        config = {
            "seed": job // 20,
            "agent": {"name": ("ddpg", "td3", "sac", "sac_auto")[job % 4], **options},
            "schedule": {"name": "step", "base_lr": (job // 4 % 5 + 1) / 1000, "horizon": 900},
            **{part: dict(options) for part in ("optimizer", "env", "replay", "rl")},
        }
        rows = (
            {"epoch": n, "step": 2000 * n, "env_steps": 2500 * n, "total_time": n + draw()}
            | {name: draw() for name in VALUES}
            for n in range(1, epochs + 1)
        )
        folder = sweep / str(job)
        folder.mkdir()
        (folder / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
        (folder / "run.json").write_text(json.dumps(info))
        (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def seconds(script: str, sweep: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script, sweep], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as sweep:
        write_sweep(Path(sweep), arguments.runs, arguments.epochs)
        scripts = HOLDOVER, PANDAS, STATUS
        rounds = [[seconds(script, sweep) for script in scripts] for _ in range(arguments.repeats)]
    ours, peer, status = map(statistics.median, zip(*rounds, strict=True))
    machine = f"{cpu_model()}, {len(usable_cores())} cores"
    print(f"{arguments.runs} runs of {arguments.epochs} epochs on {machine}")
    print(f"holdover compare {ours:.2f} s, PyYAML and pandas {peer:.2f} s")
    print(f"ratio {ours / peer:.2f} (medians of {arguments.repeats})")
    print(f"holdover status {status:.2f} s, which is {status / ours:.2f} of compare's time")


if __name__ == "__main__":
    main()
