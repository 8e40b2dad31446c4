"""A `fetch_classic` TD3 epoch beside Stable-Baselines3's, in turns; and two whole commands.

    .venv/bin/python experiments/rl_speed.py .venv-peers/bin/python

Each side's first epoch is a warm-up and is not counted. Neither side's time includes evaluation.
"""

import argparse
import json
import tempfile
from statistics import median

from commands import HOLDOVER, PEERS, measure
from recording import record

from holdover.runs.folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has stable-baselines3")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    ours, theirs, peaks = [], [], []
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as folder:
            settings = ("experiment=fetch_classic", "device=cpu", f"epochs={arguments.epochs}")
            peaks.append(measure(HOLDOVER, "train", *settings, f"run_dir={folder}").peak_mb)
            rows = RunFolder.open(folder).rows()
        script = PEERS / "sb3_fetch_epochs.py"
        peer = json.loads(measure(arguments.python, script, arguments.epochs).out)
        assert peer["work"].items() <= rows[-1].items(), "the two sides did different work"
        ours += rows[1:]
        theirs += peer["seconds"][1:]
    with tempfile.TemporaryDirectory() as folder:
        default_run = measure(HOLDOVER, "train", "device=cpu", f"run_dir={folder}").seconds
    times = {
        name: [round(row[name], 2) for row in ours]
        for name in ("epoch_time", "collect_time", "update_time")
    }
    results = {
        "holdover": times | {"peak_mb": max(peaks)},
        "peer": {"epoch_time": [round(s, 2) for s in theirs], "versions": peer["versions"]},
        "speedup": round(median(theirs) / median(times["epoch_time"]), 2),
        "default_run_seconds": default_run,
        "help_seconds": median(measure(HOLDOVER, "--help").seconds for _ in range(5)),
    }
    print(json.dumps(results, indent=2))
    record("rl_speed", results)


if __name__ == "__main__":
    main()
